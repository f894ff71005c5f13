"""The reduction of rows to the `Moments` of each fit."""
