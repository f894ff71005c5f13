"""Moving windows: which rows each holds, and their moments by sliding sums."""
