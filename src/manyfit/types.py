"""Names for the kinds of value that pass between modules."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Index: TypeAlias = NDArray[np.integer]  # Places of fits or of rows, on the host.
Fits: TypeAlias = Index | slice  # Some fits of a batch.
Shape: TypeAlias = tuple[int, ...]

# Python's types cannot say the next four. They name what is meant, and the checker lets anything pass for them.
AnyArray: TypeAlias = Any  # An array of NumPy's or of JAX's, as the back end has it. Kernels see `jax.Array`.
UserData: TypeAlias = Any  # What a user passes as data: an array, a list, a series, a dataframe or a mapping of those.
Label: TypeAlias = Any  # One key or level: a number, text, a date, or a tuple of those.
PyTree: TypeAlias = Any  # Arrays in any nest of tuples and registered classes.
Kernel: TypeAlias = Callable[..., PyTree]  # A function of arrays that a back end compiles and runs.
