"""QR in extended precision: the last resort, which settles any fit that the others leave in doubt."""
