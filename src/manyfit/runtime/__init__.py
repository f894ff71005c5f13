"""The back ends: where, and how, a kernel runs over a batch of fits."""
