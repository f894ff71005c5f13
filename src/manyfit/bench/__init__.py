"""Timing the main workloads on the devices at hand, beside whichever peers are installed."""
