"""Learning a basis's levels, knots and ranges: once for a call, from the rows that some fit of it uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import prod
from types import ModuleType
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.arithmetic.encoded import EncodedArray
from manyfit.arithmetic.twofold import Twofold
from manyfit.bases import design as designs
from manyfit.bases.basis import Basis, require_within_limit
from manyfit.bases.design import Design, Plan, Step
from manyfit.bases.functions import Elementary
from manyfit.bases.transform import Sample
from manyfit.inputs import shapes
from manyfit.inputs.arrays import Values
from manyfit.inputs.floats import floats_of
from manyfit.inputs.keys import Groups
from manyfit.inputs.labels import as_label
from manyfit.inputs.predictors import UNSEEN, Input, Predictors
from manyfit.inputs.shapes import Aligned
from manyfit.moments.rows import transform_shared
from manyfit.runtime.backend import Task
from manyfit.runtime.choice import choose_for
from manyfit.types import AnyArray, Label

CHUNK_VALUES = 2**18  # How many values `in_use` reads before it checks whether it can stop.


def plan_for(
    basis: Basis | Plan | None,
    x: Predictors,
    y: Values | None,
    weights: Values | None,
    axis: int | None,
    groups: Groups | None = None,
) -> tuple[Plan, list[Values]]:
    """The plan with its levels, knots and bounds learned, and its inputs. An existing `Plan` is only checked."""
    learned: dict[str, tuple[Label, ...]] = {}

    def levels_of(name: str) -> tuple[Label, ...]:
        require_within_limit(len(x.coded(name).labels) - 1)
        return learned.setdefault(name, tuple(map(as_label, x.coded(name).labels)))

    plan = basis if isinstance(basis, Plan) else designs.plan(basis, x.names, levels_of)
    predictors = x.read(plan.inputs)
    if not (plan.learns or any(levels is not None for _, levels in plan.inputs)):
        return plan.in_calendars([values.calendar for values in predictors]), predictors

    has_key = () if groups is None else (Values("by", np.where(groups.codes < 0, np.nan, 0)),)
    aligned, before = shapes.align([*predictors, *has_key], y, weights, axis=axis), dict(learned)
    for (name, levels), values in zip(plan.inputs, aligned.predictors, strict=False):
        if levels and levels == before.get(name) and not _is_traced(aligned.all):
            seen = np.bincount(values.array[in_use(values.array.shape, aligned)].astype(int), minlength=len(levels))
            learned[name] = tuple(level for level, count in zip(levels, seen, strict=True) if count)
    if learned != before and not isinstance(basis, Plan):
        plan = designs.plan(basis, x.names, levels_of)
        predictors = x.read(plan.inputs)
        aligned = shapes.align([*predictors, *has_key], y, weights, axis=axis)
    require_seen(x, plan.inputs, aligned)

    plan = plan.in_calendars([values.calendar for values in predictors])
    for k, transform in enumerate(plan.transforms):
        if transform.learns:
            known = transform.learned(_sample(_argument(plan, k, aligned), aligned))
            plan = plan._replace(transforms=(*plan.transforms[:k], known, *plan.transforms[k + 1 :]))
    return plan, predictors


def fixed_plan(basis: Basis | None, names: Sequence[str] | None, user: str) -> Plan:
    """A plan for a caller (`user`) that never sees all rows at once. With no `names`, any predictor will do."""

    def refuse(_: str) -> NoReturn:
        raise ValueError(
            f"{user} cannot learn from the data, so the basis must be given all that it would learn, as in "
            "spline(knots=[2, 5], bounds=(0, 9)), chebyshev(3, bounds=(0, 9)) or categorical(['a', 'b'])"
        )

    plan = designs.plan(basis, designs.names_in(basis) or ["x"] if names is None else names, refuse)
    return refuse("") if plan.learns else plan


def require_seen(x: Predictors, inputs: Sequence[Input], aligned: Aligned) -> None:
    """Refuse a value that is none of its levels, unless its row is missing anyway."""
    for wanted, values in zip(inputs, aligned.predictors, strict=False):
        if wanted.levels is not None and isinstance(values.array, np.ndarray) and (values.array == UNSEEN).any():
            alone = aligned._replace(predictors=(values,), y=None, weights=None)
            used = in_use(values.array.shape, alone if _is_traced(aligned.all) else aligned)
            is_unseen = ((values.array == UNSEEN) & used)[..., 0]
            if aligned.axis is not None and is_unseen.ndim > 1:
                is_unseen = np.moveaxis(is_unseen, -1, aligned.axis)
            x.require_seen(wanted, is_unseen if x.coded(wanted.name).codes.ndim else is_unseen.any())


def in_use(shape: tuple[int, ...], aligned: Aligned) -> AnyArray:
    """For each place in an aligned array of that shape, whether its row counts in any fit."""
    whole = np.broadcast_shapes(*(values.array.shape for values in aligned.all))
    padded = (1,) * (len(whole) - len(shape)) + shape
    across = tuple(k for k, (size, full) in enumerate(zip(padded, whole, strict=True)) if size != full)
    xp: ModuleType = jnp if _is_traced(aligned.all) else np

    def within(part: slice) -> AnyArray:
        used: AnyArray = True
        for values in aligned.all:
            is_cut = values.array.ndim == len(whole) and len(values.array) > 1
            floats = xp.asarray(floats_of(values.holding(values.array[part]) if is_cut else values))
            used = used & (abs(floats) > 0 if values is aligned.weights else floats == floats)
        return used.any(across, keepdims=True).reshape(shape)

    if xp is jnp or 0 not in across:
        return within(slice(None))
    # Where fits share the array, the first few fits usually use every row, so the rest need not be read.
    used, step = np.zeros(shape, bool), max(1, CHUNK_VALUES // max(prod(whole[1:]), 1))
    for start in range(0, whole[0], step):
        if (used := used | within(slice(start, start + step))).all():
            break
    return used


def _is_traced(arguments: Sequence[Values]) -> bool:
    return any(isinstance(values.array, jax.core.Tracer) for values in arguments)


def _argument(plan: Plan, k: int, aligned: Aligned) -> Values:
    """What transform k is applied to."""
    sources = plan.steps[k].argument
    if len(sources) == 1 and sources[0] < len(plan.inputs):
        return aligned.predictors[sources[0]]
    so_far = Plan((), (), (*plan.transforms[:k], Elementary("positive", 1.0)), (*plan.steps[:k], Step(sources, 1)))
    predictors = aligned.predictors[: len(plan.inputs)]
    backend, so_far = choose_for(so_far, [values.array for values in predictors])
    batch = np.broadcast_shapes(*(values.array.shape[:-2] for values in predictors))
    encoded = [backend.encode(shapes.with_a_row(values), batch) for values in predictors]
    design = Design(so_far.transforms, so_far.steps, None)  # type: ignore[arg-type]
    task = Task(_last_output, (design, encoded), 8 * (aligned.rows + 1) * (len(encoded) + k + 1))
    return Values("x", backend.deliver(backend.map([task], prod(batch)), batch)[..., : aligned.rows, None])


def _last_output(design: Design, predictors: Sequence[EncodedArray]) -> jax.Array:
    return transform_shared(design, predictors)[-1].values[:, 0]


def _sample(values: Values, aligned: Aligned) -> Sample:
    used = in_use(values.array.shape, aligned)
    if isinstance(used, jax.core.Tracer) or _is_traced([values]):
        floats = floats_of(values)
        return _TracedSample(jnp.where(used & jnp.isfinite(floats), floats, np.nan).ravel())
    array = np.asarray(values.array)
    array = array.ravel() if used.all() else array[used]
    if array.dtype.kind in "iu" and len(array):
        least = array.min()
        offsets = (array - least).view(f"u{array.dtype.itemsize}")  # Unsigned, a difference cannot wrap around.
        return _Sample(offsets, int(least), values.tick or Fraction(1))
    array = array.real.astype(np.float64, copy=False)
    return _Sample(array if np.isfinite(array).all() else array[np.isfinite(array)], 0, Fraction(1))


@dataclass(frozen=True)
class _Sample:
    """The numbers are (origin + offsets) · tick, so that long integers keep their digits."""

    offsets: np.ndarray
    origin: int
    tick: Fraction

    def bounds(self) -> Twofold:
        return self._numbers([self.offsets.min().item(), self.offsets.max().item()] if len(self.offsets) else [0, 1])

    def quantiles(self, count: int, bounds: Twofold) -> Twofold:
        low, high = map(float, bounds.fractions().ravel() / self.tick - self.origin)
        offsets = np.sort(self.offsets.astype(np.float64, copy=False))  # Sorting is vectorised, and selecting is not.
        inside = offsets[np.searchsorted(offsets, low) : np.searchsorted(offsets, high, "right")]
        inside = inside if len(inside) else np.array([low, high])
        whole, part = np.divmod(np.arange(1, count + 1) * (len(inside) - 1), count + 1)
        below, above = inside[whole], inside[np.minimum(whole + 1, len(inside) - 1)]
        return self._numbers((below + (above - below) * (part / (count + 1))).tolist())

    def _numbers(self, offsets: Sequence[float]) -> Twofold:
        return Twofold.nearest([(Fraction(offset) + self.origin) * self.tick for offset in offsets])[:, None]


@dataclass(frozen=True)
class _TracedSample:
    values: jax.Array  # NaN where not in use.

    def bounds(self) -> Twofold:
        return Twofold.of(jnp.stack([jnp.nanmin(self.values), jnp.nanmax(self.values)])[:, None])

    def quantiles(self, count: int, bounds: Twofold) -> Twofold:
        inside = jnp.where((self.values >= bounds.high[0]) & (self.values <= bounds.high[1]), self.values, np.nan)
        return Twofold.of(jnp.nanquantile(inside, jnp.arange(1, count + 1) / (count + 1))[:, None])
