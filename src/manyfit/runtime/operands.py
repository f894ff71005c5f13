"""NumPy arrays as JAX reads them: a chunk of fits at a time, and without a copy where possible.

JAX borrows a NumPy buffer only if it starts on a 64-byte boundary. So a program takes a flat window
of fixed length that starts on one, and the offset in it of its first fit.
"""

import copy
from collections.abc import Callable
from itertools import pairwise
from math import prod
from typing import NamedTuple

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from manyfit import tuning
from manyfit.arithmetic.encoded import EncodedArray
from manyfit.inputs.arrays import Values
from manyfit.runtime import threads
from manyfit.runtime.buffers import BOUNDARY, convert, reused
from manyfit.types import AnyArray, Fits, Index, PyTree, Shape

Read = Callable[[Fits, np.ndarray], int]  # Writes those fits to the start of an array, and counts them.


class Form(NamedTuple):
    """All that a compiled program knows of an operand."""

    core: Shape  # The shape for one fit.
    dtype: np.dtype
    place: int  # How many axes of `core` come before the fits in the window, as they do in the user's array.
    step: int = 1  # The fits that share each of its entries.
    has_starts: bool = False  # Its entries lie anywhere in the window, which comes with the start of each.

    @property
    def fit_bytes(self) -> int:
        return prod(self.core) * self.dtype.itemsize // self.step

    def shape(self, capacity: int) -> Shape:
        capacity //= self.step
        length = capacity + tuning.STAGGER if self.place and capacity >= tuning.FEWEST_STAGGERED else capacity
        return (*self.core[: self.place], length, *self.core[self.place :])

    def window(self, capacity: int) -> int:
        return prod(self.shape(capacity)) + BOUNDARY // self.dtype.itemsize


def is_shared(array: np.ndarray, rank: int) -> bool:
    """Whether every fit sees the same values, as they do in a broadcast array."""
    parts = [array, array.mask] if isinstance(array, np.ma.MaskedArray) else [array]
    front = array.ndim - rank
    axes = (axis for part in parts for axis in zip(part.shape[:front], part.strides, strict=False))
    return all(size == 1 or step == 0 for size, step in axes)


class Operand:
    """An array of (*batch, *core) whose batch axes count as one. It may be broadcast, strided or masked."""

    def __init__(
        self, array: np.ndarray, batch: Shape, rank: int, dtype: DTypeLike | None = None, source: Values | None = None
    ) -> None:
        """`source` is the argument that `array` is part of, if it is one."""
        core = array.shape[array.ndim - rank :]
        self.source = source
        self.array = _flattened(np.asarray(array), batch, core)
        self.mask = _flattened(np.ma.getmaskarray(array), batch, core) if isinstance(array, np.ma.MaskedArray) else None
        flat, flags = self.array.ndim == rank + 1, self.array.flags
        place = _place_of_fits(self.array) if flat else 0
        self.form = Form(core, np.dtype(array.dtype if dtype is None else dtype), place)
        is_converted = self.mask is not None or bool(source and source.response) or array.dtype != self.dtype
        self.lends = flat and not is_converted and flags.c_contiguous and flags.aligned  # JAX can read it in place.

    @property
    def dtype(self) -> np.dtype:
        return self.form.dtype

    @property
    def core(self) -> Shape:
        return self.form.core

    def borrow(self, first: int, count: int, capacity: int) -> tuple[PyTree, int] | None:
        """A window inside the array that covers `count` fits from `first`, and their offset in it, if there is one."""
        return self.window_over(first, first + count, self.form.window(capacity))

    def window_over(self, first: int, stop: int, length: int) -> tuple[np.ndarray, int] | None:
        size, itemsize = prod(self.form.core), self.form.dtype.itemsize
        if not self.lends or length > self.array.size:
            return None
        start = min(first * size, self.array.size - length)
        excess = (self.array.ctypes.data + start * itemsize) % BOUNDARY
        start -= excess // itemsize
        if start < 0 or excess % itemsize or start + length < stop * size:
            return None
        return self.array.reshape(-1)[start : start + length], first * size - start

    def copy(self, fits: slice, capacity: int, padded: int, slot: tuple[int, int]) -> PyTree:
        """A window that holds `fits` from its start, then the last of them again up to `padded` fits."""
        form = self.form
        window = reused(slot, form.window(capacity) * form.dtype.itemsize).view(form.dtype)
        target = np.ndarray(form.shape(capacity), form.dtype, window)
        target = np.moveaxis(target, form.place, 0) if form.place else target
        count = self._read(fits, target)
        if count < padded:
            target[count:padded] = target[count - 1]
        return window

    def take(self, fits: np.ndarray) -> np.ndarray:
        result = np.empty((len(fits), *self.form.core), self.form.dtype)
        self._read(fits, result)
        return result

    def whole(self) -> np.ndarray:
        """The values of an operand of one fit."""
        return self.array if self.lends else self.take(np.zeros(1, int))

    def selected(self, fits: np.ndarray) -> "Operand":
        return self.gathered(fits.__getitem__)

    def gathered(self, index_of: Callable[[Fits], np.ndarray], shape: Shape = ()) -> "Operand":
        """An operand whose fits are each one fit of this one, or an array of them of that `shape`."""

        def read(fits: Fits, target: np.ndarray) -> int:
            index = index_of(fits)
            self._read(index.ravel(), target[: len(index)].reshape(index.size, *self.form.core))
            return len(index)

        return _Made(read, shape + self.form.core, self.dtype)

    def runs(self, firsts: np.ndarray, length: int) -> "Operand":
        """An operand whose fits are each `length` consecutive fits of this one. Beyond an end, the nearest repeats."""
        *front, count = batch = self.array.shape[: self.array.ndim - len(self.form.core)]
        if not prod(batch) and count < length:
            return Computed(lambda fits: np.zeros_like(firsts[fits, None, None]), (length, *self.core), self.dtype)
        steps, last = np.arange(length), prod(batch) - 1
        slowly = self.gathered(lambda fits: (firsts[fits, None] + steps).clip(0, last), (length,))
        if count < length:
            return slowly
        sliding = self._reshaped(lambda a: sliding_window_view(a, length, len(front)).swapaxes(-1, -2), len(batch))

        def read(fits: Fits, target: np.ndarray) -> int:
            series, place = np.divmod(firsts[fits], count)
            (astride,) = np.nonzero((place > count - length) | (series < 0) | (series >= prod(front)))
            place += series * (count - length + 1)
            place[astride] = 0
            sliding._read(place, target)
            if len(astride):
                target[astride] = slowly.take(np.r_[fits][astride])
            return len(place)

        return _Runs(read, self, firsts, length)

    def rows_as_fits(self) -> "Operand":
        return self._reshaped(lambda array: array, self.array.ndim - len(self.form.core) + 1)

    def for_every(self, step: int) -> "Operand":
        """Each of its entries serves that many fits."""
        result = copy.copy(self)
        result.form = self.form._replace(step=step)
        return result

    def segments(self, fit: int, start: int, count: int, length: int) -> "Operand":
        """Runs of the rows of one fit, as if each were a fit."""

        def cut(array: np.ndarray) -> np.ndarray:
            rows = array[np.unravel_index(fit, array.shape[: array.ndim - len(self.form.core)])]
            return rows[start : start + count * length].reshape(count, length, *rows.shape[1:])

        return self._reshaped(cut, 1)

    def _reshaped(self, view: Callable[[np.ndarray], np.ndarray], batch_axes: int) -> "Operand":
        array = view(self.array) if self.mask is None else np.ma.array(view(self.array), mask=view(self.mask))
        return Operand(array, array.shape[:batch_axes], array.ndim - batch_axes, self.dtype, self.source)

    def _read(self, fits: Fits, target: np.ndarray) -> int:
        """Write `fits` to the start of `target`, in its type, and count them."""
        source = self._part(self.array, fits)
        target = target[: len(source)]
        if self.source and self.source.response:
            source = self.source.response.forward(source.real.astype(np.float64))
        convert(source, target, is_ticks=bool(self.source and self.source.tick))
        if self.mask is not None:
            missing = np.iinfo(np.int64).min if target.dtype.kind == "i" else np.nan
            np.copyto(target, missing, where=self._part(self.mask, fits))
        return len(source)

    def _part(self, array: np.ndarray, fits: Fits) -> np.ndarray:
        batch = array.shape[: array.ndim - len(self.form.core)]
        if isinstance(fits, slice):
            if len(batch) == 1:
                return array[fits]
            # Finding each fit takes longer than copying a small one, so read whole lines where possible.
            line, count = max(prod(batch[1:]), 1), fits.stop - fits.start
            first, skipped = divmod(fits.start, line)
            if 0 < count <= line - skipped:
                return self._part(array[first], slice(skipped, skipped + count))
            if count >= tuning.MANY_LINES * line:
                return array[first : -(-fits.stop // line)].reshape(-1, *self.form.core)[skipped : skipped + count]
            fits = np.arange(fits.start, fits.stop)
        if len(batch) != 1:
            return array[np.unravel_index(fits, batch)]
        # `take` is the faster, but would first copy the whole of an array that is not contiguous.
        return array.take(fits, 0) if array.flags.c_contiguous and array.flags.aligned else array[fits]


class _Made(Operand):
    """Its fits are written when they are asked for, by the thread that needs them."""

    lends = False

    def __init__(self, read: Read, core: Shape, dtype: np.dtype) -> None:
        self.read, self.form = read, Form(core, dtype, 0)

    def _read(self, fits: Fits, target: np.ndarray) -> int:
        return self.read(fits, target)


class Computed(_Made):
    def __init__(self, function: Callable[[Fits], np.ndarray], core: Shape, dtype: np.dtype) -> None:
        def read(fits: Fits, target: np.ndarray) -> int:
            values = function(fits)
            target[: len(values)] = values
            return len(values)

        super().__init__(read, core, dtype)


class _Runs(_Made):
    """Runs of `rows`, which are read where they lie if a chunk's runs are near enough to each other.

    A program gets a pair: the window, and the start of each run in it.
    """

    def __init__(self, read: Read, rows: Operand, firsts: np.ndarray, length: int) -> None:
        super().__init__(read, (length, *rows.form.core), rows.dtype)
        self.rows, self.firsts, self.lends = rows, firsts, rows.lends
        self.form = self.form._replace(has_starts=True)

    def borrow(self, first: int, count: int, capacity: int) -> tuple[PyTree, int] | None:
        firsts, size = self.firsts[first : first + count], prod(self.rows.form.core)
        least, stop = int(firsts.min()), int(firsts.max()) + self.form.core[0]
        if not (lent := self.rows.window_over(least, stop, self.form.window(capacity))):
            return None
        starts = np.full(capacity // self.form.step, lent[1], np.int32)
        starts[: len(firsts)] += (firsts - least) * size
        return (lent[0], starts), 0

    def copy(self, fits: slice, capacity: int, padded: int, slot: tuple[int, int]) -> PyTree:
        starts = np.arange(capacity // self.form.step, dtype=np.int32) * prod(self.form.core)
        return super().copy(fits, capacity, padded, slot), starts


def for_each_fit(arrays: PyTree, fits: int, *, share: bool = True) -> PyTree:
    """Arrays that have their fits first, as operands. An array of a single fit serves for all, if they may `share`."""

    def operand(array: AnyArray) -> PyTree:
        if isinstance(array, Operand):
            return array if share or not array.form.place else array.selected(np.arange(fits))
        if len(array) < fits and share:
            return array
        result = Operand(array, (fits,), array.ndim - 1)
        result.form = result.form._replace(place=0)
        return result

    return jax.tree.map(operand, arrays)


def copied(operands: PyTree, fits: int, order: Index | None) -> PyTree:
    """In memory of their own, which every program can read in place; and in that `order`, if there is one."""
    copies = jax.tree.map(lambda operand: np.empty((fits, *operand.form.core), operand.dtype), operands)

    def copy_part(start: int) -> None:
        part = slice(start, min(start + tuning.COPIED_FITS, fits))
        for operand, target in zip(jax.tree.leaves(operands), jax.tree.leaves(copies), strict=True):
            operand._read(part if order is None else order[part], target[part])

    threads.for_each(range(0, fits, tuning.COPIED_FITS), copy_part, threads.cores())
    return for_each_fit(copies, fits)


def rows_in(encoded: EncodedArray) -> int:
    """How many rows each fit has, whether or not the values are cut by fits."""
    return int(encoded.values.core[0] if hasattr(encoded.values, "core") else encoded.values.shape[1])


def _place_of_fits(array: np.ndarray) -> int:
    """The number of leading core axes that step through memory further than the fits, axis 0, do."""
    if array.flags.c_contiguous or len(array) < 2 or not array.strides[0]:
        return 0
    steps = [abs(step) * (size > 1) for size, step in zip(array.shape, array.strides, strict=True)]
    return max((k for k, step in enumerate(steps) if step > steps[0]), default=0)


def _flattened(array: np.ndarray, batch: Shape, core: Shape) -> np.ndarray:
    """Broadcast to the batch, with its axes merged if that takes no copy."""
    if array.shape != batch + core:
        array = np.broadcast_to(array, batch + core)
    axes = [(size, step) for size, step in zip(batch, array.strides, strict=False) if size != 1]
    merges = all(step == inner_size * inner_step for (_, step), (inner_size, inner_step) in pairwise(axes))
    return array.reshape(prod(batch), *core) if merges or not array.size else array
