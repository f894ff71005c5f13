"""Choosing where, and in what precision, a call is computed."""

from collections.abc import Sequence
from typing import TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Device
from numpy.typing import DTypeLike

from manyfit import devices
from manyfit.bases.design import Design, Plan
from manyfit.runtime import threads
from manyfit.runtime.backend import Backend
from manyfit.runtime.chunked import Chunked
from manyfit.runtime.traced import Traced, keeps_64_bits
from manyfit.types import AnyArray

Columns = TypeVar("Columns", bound=Design | Plan)

Devices: TypeAlias = Device | str | Sequence[Device | str] | None  # What `device=` takes.


def choose(arrays: Sequence[object], dtype: object = None, device: Devices = None, *, eager: bool = False) -> Backend:
    """NumPy in, float64 and NumPy out; JAX in, its own precision and device and JAX out.

    `eager` asks for JAX arrays to be read on the host unless they are traced, as groups and windows need.
    """
    threads.require_threads()
    dtype = None if dtype is None else _precision(dtype)
    on_device = [array for array in arrays if isinstance(array, jax.Array)]
    if not on_device:
        first, *others = _devices(device)
        if dtype == np.float64 and not devices.has_64_bits(first):
            raise ValueError(f"dtype='float64' is not available on {first}")
        widest = np.dtype(np.float64 if devices.has_64_bits(first) else np.float32)
        return Chunked(first, dtype or widest, others=tuple(others))

    if dtype == np.float64 and not keeps_64_bits():
        raise ValueError("dtype='float64' with JAX arrays needs jax_enable_x64; or pass NumPy arrays")
    if dtype is None:
        sizes = [array.dtype.itemsize for array in on_device if jnp.issubdtype(array.dtype, jnp.floating)]
        dtype = np.dtype(f"f{max(4, *sizes)}") if sizes else np.dtype(jnp.result_type(float))
    is_traced = any(isinstance(array, jax.core.Tracer) for array in on_device)
    places = set() if is_traced else {place for array in on_device for place in array.devices()}
    if device is not None and places != set(_devices(device)):
        raise ValueError("device= is for NumPy input; move JAX arrays with jax.device_put")
    if devices.can_read_in_place(places) or (eager and not is_traced):
        return Chunked(min(on_device[0].devices(), key=lambda device: device.id), dtype, gives_jax=True)
    return Traced(dtype)


def choose_like(result: AnyArray, arrays: Sequence[object] = ()) -> Backend:
    """For work on an earlier result. With NumPy arrays alone, the precision is the result's."""
    is_numpy = not any(isinstance(array, jax.Array) for array in (result, *arrays))
    return choose([result, *arrays], result.dtype if is_numpy else None)


def choose_for(
    design: Columns, arrays: Sequence[object], dtype: object = None, device: Devices = None, *, eager: bool = False
) -> tuple[Backend, Columns]:
    """The back end, and a `Design` or `Plan` prepared for it. A traced number in a basis counts as input."""
    backend = choose([*arrays, *_tracers(design)], dtype, device, eager=eager)
    if not design.transforms:
        return backend, design
    with backend.precision():
        prepared = cast(Columns, design.prepared(backend.dtype))
    if backend.is_eager and (captured := _tracers(prepared)):
        return choose_for(design, [*arrays, *captured], dtype, device)
    return backend, prepared


def _tracers(design: Design | Plan) -> list[jax.core.Tracer]:
    return [leaf for leaf in jax.tree.leaves(design.transforms) if isinstance(leaf, jax.core.Tracer)]


def _precision(dtype: object) -> np.dtype:
    if not any(dtype == choice for choice in ("float32", "float64", np.float32, np.float64, float)):
        raise ValueError(f"dtype must be 'float32' or 'float64', got {dtype!r}")
    return np.dtype(cast(DTypeLike, dtype))


def _devices(given: Devices) -> list[Device]:
    if isinstance(given, str) and given == "all":
        return jax.local_devices()
    found = list(dict.fromkeys(map(_device, given if isinstance(given, list | tuple) else [given])))
    if len({device.platform for device in found}) != 1:
        raise ValueError(f"device must list at least one device, and all of one platform; got {given}")
    return found


def _device(device: object) -> Device:
    device = jax.default_device.value if device is None else device
    if device is None or isinstance(device, str):
        try:
            return jax.local_devices(backend=device)[0]
        except RuntimeError as error:
            raise ValueError(f"device={device!r} is not available; JAX has {jax.local_devices()}") from error
    if not isinstance(device, jax.Device):
        expected = "a jax.Device, a list of them, 'all', or a platform such as 'gpu'"
        raise TypeError(f"device must be {expected}; got {device!r}")
    return device
