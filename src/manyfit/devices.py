"""What kind of device one of JAX's is. Tests replace these to take other devices' paths on a CPU."""

from typing import Any


def is_accelerator(device: Any) -> bool:
    return bool(device.platform != "cpu")


def can_read_in_place(devices: set[Any]) -> bool:
    """Whether JAX arrays on these devices are whole, and in ordinary memory."""
    return len(devices) == 1 and not is_accelerator(*devices)


def has_64_bits(device: Any) -> bool:
    return device.platform in ("cpu", "gpu", "cuda", "rocm")
