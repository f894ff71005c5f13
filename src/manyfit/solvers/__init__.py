"""Solvers: from moments, or from the rows themselves, to coefficients."""
