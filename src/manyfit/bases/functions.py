"""Logarithms, exponentials, waves, hinges and bumps."""

from dataclasses import field

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.arithmetic.times import TIME_TYPES, as_numpy_time, calendar_of, in_days
from manyfit.arithmetic.twofold import Twofold
from manyfit.bases.basis import Basis, Column, pytree
from manyfit.bases.transform import Scalar, Transform, number, numbered, places, positive, shown
from manyfit.types import Label, PyTree, UserData


@pytree
class Elementary(Transform):
    """`jnp.<function>(factor * x)`."""

    function: str = field(metadata={"static": True})
    factor: PyTree

    reads_all_digits = False

    def names(self, x: Column) -> tuple[str, ...]:
        factor = shown(self.factor, "rate" if self.function == "exp" else "frequency")
        argument = x.name if factor == "1" or self.function == "log" else f"{factor}*{x.operand}"
        return (f"{self.function}({argument})",)

    def evaluate(self, x: Twofold) -> Array:
        return getattr(jnp, self.function)(self.factor.high * x.high)


@pytree
class Hinge(Transform):
    knot: PyTree
    date: str | None = field(metadata={"static": True})

    def names(self, x: Column) -> tuple[str, ...]:
        return (f"hinge({x.name}, {self.date or shown(self.knot, 'knot')})",)

    def evaluate(self, x: Twofold) -> Array:
        beyond = (x - self.knot).high
        return jnp.where(beyond <= 0, 0, beyond)


@pytree
class Bumps(Transform):
    centers: Twofold
    width: PyTree

    def names(self, x: Column) -> tuple[str, ...]:
        return numbered("rbf", x, len(self.centers.high))

    def evaluate(self, x: Twofold) -> Array:
        return jnp.exp(-0.5 * ((x - self.centers).high / self.width.high) ** 2)


def log(*, on: str | None = None) -> Basis:
    """The natural logarithm. A row in use with x <= 0 makes its fit `INVALID`."""
    return Elementary("log", 1.0, on=on)


def exp(rate: Scalar = 1, *, on: str | None = None) -> Basis:
    """e^(rate·x)."""
    return Elementary("exp", number(rate, "rate"), on=on)


def sin(frequency: Scalar = 1, *, on: str | None = None) -> Basis:
    """sin(frequency·x)."""
    return Elementary("sin", number(frequency, "frequency"), on=on)


def cos(frequency: Scalar = 1, *, on: str | None = None) -> Basis:
    """cos(frequency·x)."""
    return Elementary("cos", number(frequency, "frequency"), on=on)


def hinge(knot: Label, *, on: str | None = None) -> Basis:
    """max(x - knot, 0): a change of slope at `knot`, which may be a date or a duration."""
    if not (calendar := calendar_of(knot)):
        return Hinge(number(knot, "knot"), None, on=on)
    if isinstance(knot, TIME_TYPES):
        date = str(np.datetime_as_string(np.asarray(as_numpy_time(knot)), unit="auto"))
    else:
        date = knot.isoformat().removesuffix("T00:00:00")
    return Hinge(Twofold.nearest(in_days(knot, "knot")), date, on=on, calendar=calendar)


def rbf(centers: UserData, width: Scalar, *, on: str | None = None) -> Basis:
    """exp(-½((x - c) / width)²) for each centre c. Centres may be dates, and the width a duration."""
    where, calendar = places(centers, "centers")
    if not len(where.high):
        raise ValueError("centers is empty")
    return Bumps(where, positive(width, "width"), on=on, calendar=calendar)
