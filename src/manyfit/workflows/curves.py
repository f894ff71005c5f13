"""Power laws and exponentials, fitted as straight lines on logarithms."""

from dataclasses import dataclass, field
from typing import Unpack

import jax
import numpy as np

from manyfit.bases.basis import Basis
from manyfit.bases.functions import log
from manyfit.calls import Options
from manyfit.fitting import fit
from manyfit.inputs.predictors import Predictors
from manyfit.inputs.response import Response
from manyfit.results.fit import Fit
from manyfit.types import AnyArray, UserData


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class TransformedFit:
    """y = c0·x^c1 or y = c0·c1^x. `fit` is the line through the logarithms, with its statistics."""

    fit: Fit
    is_exponential: bool = field(metadata={"static": True})

    @property
    def c0(self) -> AnyArray:
        return _exp(self.fit.coef[..., 0])

    @property
    def c1(self) -> AnyArray:
        return _exp(self.fit.coef[..., 1]) if self.is_exponential else self.fit.coef[..., 1][()]

    @property
    def status(self) -> AnyArray:
        return self.fit.status

    @property
    def keys(self) -> np.ndarray:
        """The groups' keys, after a fit with `by=`."""
        return self.fit.keys  # type: ignore[attr-defined]

    def predict(self, x: UserData, *, by: UserData = None) -> AnyArray:
        """On the scale of y, and accurate even where `c0` is out of a float's range, as it can be on raw years."""
        return self.fit.predict(x, by=by)

    def __repr__(self) -> str:
        return f"y = {'c0·c1^x' if self.is_exponential else 'c0·x^c1'}, by this line through log(y)\n{self.fit!r}"


def power_law(x: UserData, y: UserData, **options: Unpack[Options]) -> TransformedFit:
    """y = c0·x^c1 for each series. A row in use with x or y at or below zero makes its fit `INVALID`.

    It is a line through log y, so any `weights` are those of log y.
    """
    return TransformedFit(_on_logarithms(x, y, log(), options), is_exponential=False)


def exponential(x: UserData, y: UserData, **options: Unpack[Options]) -> TransformedFit:
    """y = c0·c1^x for each series. A row in use with y at or below zero makes its fit `INVALID`.

    It is a line through log y, so any `weights` are those of log y.
    """
    return TransformedFit(_on_logarithms(x, y, None, options), is_exponential=True)


def _on_logarithms(x: UserData, y: UserData, basis: Basis | None, options: Options) -> Fit:
    if fixed := {"intercept", "response"} & set(options):
        raise TypeError(f"this curve sets {fixed.pop()}= itself; for another model use mf.fit")
    if len(names := Predictors(x).names) != 1:
        raise ValueError(f"this curve takes one predictor, but x has {list(names)}")
    options["response"] = "log"
    return fit(x, y, basis, **options)


def _exp(values: AnyArray) -> AnyArray:
    return Response("log").inverse(values)[()]
