"""Standard errors that do not rest on equal and independent errors."""
