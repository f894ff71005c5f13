"""The lasso, and coefficients that may not be negative."""
