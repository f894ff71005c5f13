"""What kind of device one of JAX's is. Tests replace these to take other devices' paths on a CPU."""

from jax import Device


def is_accelerator(device: Device) -> bool:
    return bool(device.platform != "cpu")


def can_read_in_place(devices: set[Device]) -> bool:
    """Whether JAX arrays on these devices are whole, and in ordinary memory."""
    return len(devices) == 1 and not is_accelerator(*devices)


def has_64_bits(device: Device) -> bool:
    return device.platform in ("cpu", "gpu", "cuda", "rocm")
