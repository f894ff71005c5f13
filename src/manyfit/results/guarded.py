"""Arithmetic on NumPy or JAX arrays that gives NaN for an undefined statistic, with no warning.

Under JAX, bad operands are replaced before the operation and the result is masked after it (the "double where"),
so that one fit's NaN cannot spoil other fits' gradients. NumPy has no gradients, and takes a shorter path.
"""

import jax
import numpy as np

from manyfit.types import AnyArray


def filled(value: AnyArray) -> AnyArray:
    xp = value.__array_namespace__()
    return xp.where(xp.isnan(value), 0, value)


def product(a: AnyArray, b: AnyArray) -> AnyArray:
    xp = a.__array_namespace__()
    if xp is np:
        with np.errstate(all="ignore"):
            return a * b
    return xp.where(xp.isnan(a) | xp.isnan(b), np.nan, filled(a) * filled(b))


def ratio(a: AnyArray, b: AnyArray) -> AnyArray:
    """NaN unless b is positive."""
    xp = a.__array_namespace__()
    if xp is np:
        with np.errstate(all="ignore"):
            quotient = np.asarray(a / b)
        np.copyto(quotient, np.nan, where=b <= 0)
        return quotient[()]
    holds = (b > 0) & ~xp.isnan(a)
    return xp.where(holds, filled(a) / xp.where(holds, b, 1), np.nan)


def root(a: AnyArray) -> AnyArray:
    xp = a.__array_namespace__()
    return xp.where(a > 0, xp.sqrt(xp.where(a > 0, a, 1)), a)[()]


def over_root(a: AnyArray, b: AnyArray) -> AnyArray:
    with np.errstate(all="ignore"):
        return ratio(a, np.sqrt(b, dtype=a.dtype) if a.__array_namespace__() is np else root(b.astype(a.dtype)))


def matmul(a: AnyArray, b: AnyArray) -> AnyArray:
    return a @ b if isinstance(a, np.ndarray) else jax.numpy.matmul(a, b, precision="highest")


def log(a: AnyArray) -> AnyArray:
    xp = a.__array_namespace__()
    if xp is np:
        with np.errstate(all="ignore"):
            return np.log(a)
    return xp.where(a > 0, xp.log(xp.where(a > 0, a, 1)), xp.where(a == 0, -np.inf, np.nan))


def where_it_holds(holds: AnyArray, value: AnyArray) -> AnyArray:
    return value if holds is True else value.__array_namespace__().where(holds, value, np.nan)[()]
