"""Where the rows of each fit lie, and how they become its moments. Each layout is a `Source`."""
