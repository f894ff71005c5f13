"""Running a kernel on each device's own share of the fits, with no communication."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batched:
    """An array whose front axes broadcast to `batch`. Flattening those could move it between devices."""

    array: Any
    batch: tuple[int, ...] = field(metadata={"static": True})

    @property
    def front(self) -> tuple[int, ...]:
        return tuple(self.array.shape[: len(self.batch)])

    def flat(self, *, share: bool = True) -> Any:
        """With one axis of fits; of length 1 if all are alike and may `share`."""
        core = self.array.shape[len(self.batch) :]
        if share and prod(self.front) == 1:
            return self.array.reshape(1, *core)
        return jnp.broadcast_to(self.array, self.batch + core).reshape(prod(self.batch), *core)


def is_batched(leaf: Any) -> bool:
    return isinstance(leaf, Batched)


def run(kernel: Callable[..., Any], arguments: Any) -> Any:
    """The kernel takes and gives flat arrays. Here those are `Batched`, all to one batch."""
    operands = list(filter(is_batched, jax.tree.leaves(arguments, is_leaf=is_batched)))
    mesh, spec = next(filter(None, map(_sharding_of, operands)), (None, None))
    return _program(kernel, operands[0].batch, mesh, spec)(arguments)


def _sharding_of(operand: Batched) -> tuple[Any, tuple[Any, ...]] | None:
    """The mesh, and its axes for each axis of the batch."""
    array, batch = operand.array, operand.batch
    is_traced = isinstance(array, jax.core.Tracer)
    sharding = jax.typeof(array).sharding if is_traced else array.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.size < 2 or AxisType.Manual in sharding.mesh.axis_types:
        return None
    mesh, spec = sharding.mesh, (*sharding.spec, *[None] * len(batch))[: len(batch)]
    if is_traced and AxisType.Explicit not in mesh.axis_types:
        # Such a tracer does not tell how it is cut, so it is taken to be along its first axis that can be.
        even = [k for k, size in enumerate(operand.front) if size and size % mesh.size == 0]
        spec = tuple(mesh.axis_names if [k] == even[:1] else None for k in range(len(batch)))
    return (mesh, spec) if any(spec) else None


@lru_cache(maxsize=256)
def _program(kernel: Callable[..., Any], batch: tuple[int, ...], mesh: Any, spec: Any) -> Callable[[Any], Any]:
    share = batch if mesh is None else NamedSharding(mesh, Spec(*spec)).shard_shape(batch)

    def on_share(arguments: Any) -> Any:
        flat = jax.tree.map(
            lambda a: Batched(a.array, share).flat() if is_batched(a) else a, arguments, is_leaf=is_batched
        )
        return jax.tree.map(
            lambda a: jnp.broadcast_to(a, (prod(share), *a.shape[1:])).reshape(share + a.shape[1:]), kernel(*flat)
        )

    def spec_of(leaf: Any) -> Spec:
        return (
            Spec(*(axes if size > 1 else None for axes, size in zip(spec, leaf.front, strict=True)))
            if is_batched(leaf)
            else Spec()
        )

    def on_mesh(arguments: Any) -> Any:
        specs = jax.tree.map(spec_of, arguments, is_leaf=is_batched)
        if AxisType.Auto not in mesh.axis_types:
            arguments = jax.tree.map(lambda s, a: jax.sharding.reshard(a, NamedSharding(mesh, s)), specs, arguments)
        return jax.shard_map(on_share, mesh=mesh, in_specs=(specs,), out_specs=Spec(*spec), check_vma=False)(arguments)

    program = jax.jit(on_share if mesh is None else on_mesh)
    return lambda arguments: jax.tree.map(lambda array: Batched(array, batch), program(arguments))


def on_this_machine(array: Any) -> np.ndarray:
    """All of an array, or flat the shares of it that this process holds."""
    if getattr(array, "is_fully_addressable", True):
        return np.asarray(array)
    return np.concatenate(
        [np.ravel(shard.data) for shard in {str(s.index): s for s in array.addressable_shards}.values()]
    )
