"""Whatever users pass, as arrays, keys and labels that line up."""
