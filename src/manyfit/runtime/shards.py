"""Running a kernel on each device's own share of the fits, with no communication."""

from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from manyfit.types import AnyArray, Kernel, PyTree, Shape

AnyMesh: TypeAlias = Mesh | AbstractMesh
MeshAxes: TypeAlias = tuple[str | tuple[str, ...] | None, ...]  # Those of a mesh that cut each axis of a batch.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batched:
    """An array whose front axes broadcast to `batch`. Flattening them could move the array between devices."""

    array: AnyArray
    batch: Shape = field(metadata={"static": True})

    @property
    def front(self) -> Shape:
        return tuple(self.array.shape[: len(self.batch)])

    @property
    def core(self) -> Shape:
        return tuple(self.array.shape[len(self.batch) :])

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def flat(self, *, share: bool = True) -> Array:
        """With one axis of fits; of length 1 if all are alike and may `share`."""
        if share and prod(self.front) == 1:
            return self.array.reshape(1, *self.core)
        return jnp.broadcast_to(self.array, self.batch + self.core).reshape(prod(self.batch), *self.core)


def is_batched(leaf: object) -> bool:
    return isinstance(leaf, Batched)


def unmarked(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.array if is_batched(leaf) else leaf, tree, is_leaf=is_batched)


def run(kernel: Kernel, arguments: PyTree, *, keeps_marks: bool = False) -> PyTree:
    """The arguments and results that are cut by fits are `Batched`, all to one batch.

    The kernel gets them with one axis of fits: as plain arrays, or with `keeps_marks` still as `Batched`.
    """
    operands = list(filter(is_batched, jax.tree.leaves(arguments, is_leaf=is_batched)))
    mesh, spec = next(filter(None, map(_sharding_of, operands)), (None, ()))
    return _program(kernel, operands[0].batch, mesh, spec, keeps_marks)(arguments)


def _sharding_of(operand: Batched) -> tuple[AnyMesh, MeshAxes] | None:
    array, batch = operand.array, operand.batch
    is_traced = isinstance(array, jax.core.Tracer)
    sharding = jax.typeof(array).sharding if is_traced else array.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.empty or AxisType.Manual in sharding.mesh.axis_types:
        return None
    mesh, spec = sharding.mesh, (*sharding.spec, *[None] * len(batch))[: len(batch)]
    if is_traced and AxisType.Explicit not in mesh.axis_types:
        # Such a tracer does not tell how it is cut, so it is taken to be along its first axis that can be.
        even = [k for k, size in enumerate(operand.front) if size and size % mesh.size == 0]
        spec = tuple(mesh.axis_names if [k] == even[:1] else None for k in range(len(batch)))
    return (mesh, spec) if any(spec) else None


@lru_cache(maxsize=256)
def _program(kernel: Kernel, batch: Shape, mesh: AnyMesh | None, spec: MeshAxes, keeps_marks: bool) -> Kernel:
    share = batch if mesh is None else NamedSharding(mesh, Spec(*spec)).shard_shape(batch)

    def on_share(arguments: PyTree) -> PyTree:
        def flattened(leaf: PyTree) -> PyTree:
            return Batched(Batched(leaf.array, share).flat(), (prod(share),)) if is_batched(leaf) else leaf

        flat = jax.tree.map(flattened, arguments, is_leaf=is_batched)
        results, fits = kernel(*(flat if keeps_marks else unmarked(flat))), prod(share)
        return jax.tree.map(lambda a: jnp.broadcast_to(a, (fits, *a.shape[1:])).reshape(share + a.shape[1:]), results)

    def spec_of(leaf: PyTree) -> Spec:
        cut = zip(spec, leaf.front, strict=True) if is_batched(leaf) else ()
        return Spec(*(axes if size > 1 else None for axes, size in cut))

    def on_mesh(arguments: PyTree) -> PyTree:
        assert mesh is not None
        specs = jax.tree.map(spec_of, arguments, is_leaf=is_batched)
        if AxisType.Auto not in mesh.axis_types:
            arguments = jax.tree.map(lambda s, a: jax.sharding.reshard(a, NamedSharding(mesh, s)), specs, arguments)
        return jax.shard_map(on_share, mesh=mesh, in_specs=(specs,), out_specs=Spec(*spec), check_vma=False)(arguments)

    program = jax.jit(on_share if mesh is None else on_mesh)
    return lambda arguments: jax.tree.map(lambda array: Batched(array, batch), program(arguments))


def on_this_machine(array: AnyArray) -> np.ndarray:
    """All of an array, or flat the shares of it that this process holds."""
    if getattr(array, "is_fully_addressable", True):
        return np.asarray(array)
    distinct = {str(shard.index): shard for shard in array.addressable_shards}
    return np.concatenate([np.ravel(shard.data) for shard in distinct.values()])
