"""Formulas, tables and labelled arrays. They reshape and label, and compute nothing."""
