"""`fit_along`: one fit for each position of an xarray array."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from manyfit import extras
from manyfit.bases.basis import Basis
from manyfit.bases.design import Plan
from manyfit.calls import with_defaults
from manyfit.fitting import fit_quietly
from manyfit.inputs.labels import nearest
from manyfit.inputs.predictors import Predictors
from manyfit.inputs.response import Response
from manyfit.learning import fixed_plan, plan_for
from manyfit.methods import method_for
from manyfit.status import Status, warn_of_failures
from manyfit.types import AnyArray, Label, UserData

if TYPE_CHECKING:
    from xarray import DataArray, Dataset

ALWAYS = ("coef", "stderr", "pvalue", "r2", "nobs", "status")
OF_TERMS = ("coef", "stderr", "pvalue", "tvalue", "low", "high", "standardized")
OF_ROWS = ("fitted", "residuals", "leverage")
COUNTS = ("nobs", "status", "rank", "dof")
OUTPUTS = (*OF_TERMS, *OF_ROWS, *COUNTS, "r2", "adj_r2", "rss", "mse", "sigma", "aic", "bic", "fvalue", "f_pvalue")


def fit_along(
    array: DataArray,
    dim: str,
    basis: Basis | None = None,
    *,
    x: UserData = None,
    outputs: Sequence[str] = (),
    **options: Any,
) -> Dataset:
    """Fit along `dim` of a `DataArray`, giving a `Dataset`. Input that Dask holds stays lazy.

    x: by default the coordinate of `dim`; or the name of another, an array, or a mapping of names to those.
    outputs: what to add to coef, stderr, pvalue, r2, nobs and status; such as "fitted" and "residuals".
    The options are those of `fit`. `weights`, `ridge` and `lasso` may be `DataArray`s.
    """
    xr = extras.require("xarray", "xarray")
    wanted = tuple(dict.fromkeys([*ALWAYS, *([outputs] if isinstance(outputs, str) else outputs)]))
    _check(xr, array, dim, wanted, options)
    given = x if isinstance(x, Mapping) else {"x": dim if x is None else x}
    predictors = {name: _along(xr, array, dim, values, name) for name, values in given.items()}
    plan = _plan(xr, basis, predictors, dim)
    weights = [] if options.get("weights") is None else [_along(xr, array, dim, options.pop("weights"), "weights")]
    of_fits = {name: options.pop(name) for name in ("ridge", "lasso") if isinstance(options.get(name), xr.DataArray)}
    if loose := [name for name in ("ridge", "lasso") if np.ndim(options.get(name, 0))]:
        raise TypeError(f"{loose[0]} must be a number or a DataArray, whose dimensions say which fit gets which")

    names = plan.names(options.get("intercept", True))
    inputs = [array, *(predictors[name] for name in plan.predictors), *weights]
    dtype = np.dtype(options.get("dtype") or np.float64)
    dtypes = {name: np.dtype(np.int32) if name in COUNTS else dtype for name in wanted}
    compute = partial(_fit_block, plan, (*["weights"] * len(weights), *of_fits), dtypes, options)
    is_lazy = any(values.chunks is not None for values in [*inputs, *of_fits.values()])
    settings = with_defaults(options) | of_fits  # Mistakes show now, not when a lazy result is computed.
    Response.of(settings["response"])
    method_for(settings, dtype)
    results = xr.apply_ufunc(
        compute,
        *(values if values.chunks is None else values.chunk(_whole_along(values, dim)) for values in inputs),
        *of_fits.values(),
        input_core_dims=[[dim]] * len(inputs) + [[]] * len(of_fits),
        output_core_dims=[["term"] if name in OF_TERMS else [dim] if name in OF_ROWS else [] for name in wanted],
        dask="parallelized",
        output_dtypes=list(dtypes.values()),
        dask_gufunc_kwargs={"output_sizes": {"term": len(names)}, "allow_rechunk": True},
        keep_attrs=False,
    )
    found = xr.Dataset(dict(zip(wanted, results, strict=True))).assign_coords(term=list(names))
    for name in set(wanted) & set(OF_ROWS):
        found[name] = found[name].transpose(*array.dims, ...)
    found = found.assign_coords({name: array.coords[name].variable for name in array.coords if name in found.coords})
    found["status"].attrs = {"flag_values": list(map(int, Status)), "flag_meanings": " ".join(s.name for s in Status)}
    if not is_lazy:
        warn_of_failures(found["status"].values)
    return found


def _check(xr: ModuleType, array: DataArray, dim: str, wanted: Sequence[str], options: Collection[str]) -> None:
    if not isinstance(array, xr.DataArray):
        kind = type(array).__name__
        raise TypeError(f"array must be an xarray DataArray, such as one variable of a Dataset; got a {kind}")
    if dim not in array.dims:
        hint = nearest(str(dim), list(map(str, array.dims)))
        raise ValueError(f"dim={dim!r} is not among the dimensions {array.dims}{hint}")
    if taken := [name for name in ("term", *wanted) if name in array.dims or name in array.coords]:
        raise ValueError(f"the array has a dimension or coordinate {taken[0]!r}, which the result needs; rename it")
    if unknown := [name for name in wanted if name not in OUTPUTS]:
        hint = nearest(str(unknown[0]), OUTPUTS) or f"; there are {OUTPUTS}"
        raise ValueError(f"there is no output {unknown[0]!r}{hint}")
    if refused := {"axis", "by"} & set(options):
        raise TypeError(f"fit_along takes no {refused.pop()}=; dim says where the observations lie")


def _along(xr: ModuleType, array: DataArray, dim: str, given: UserData, name: str) -> DataArray:
    """A predictor or the weights, as a `DataArray` that has `dim`."""
    if isinstance(given, str):
        if given != dim and given not in array.coords:
            raise ValueError(f"the array has no coordinate {given!r}{nearest(given, list(map(str, array.coords)))}")
        given = array[given]
    if not isinstance(given, xr.DataArray):
        if np.shape(given) != (shape := (array.sizes[dim],)):
            raise ValueError(f"{name} must be a DataArray or have the shape {shape}, got {np.shape(given)}")
        given = xr.DataArray(given, dims=dim)
    if dim not in given.dims:
        raise ValueError(f"{name} must vary along {dim!r}, but has the dimensions {given.dims}")
    return given.reset_coords(drop=True)


def _plan(xr: ModuleType, basis: Basis | None, predictors: dict[str, DataArray], dim: str) -> Plan:
    """Knots and levels are learned from x alone, so that every block, lazy or not, has the same columns."""
    if any(values.chunks is not None for values in predictors.values()):
        return fixed_plan(basis, list(predictors), "x is lazy, and so fit_along")
    aligned = xr.align(*predictors.values(), join="exact", copy=False)
    dims = [*dict.fromkeys(name for values in aligned for name in values.dims if name != dim), dim]
    x = {name: values.variable.set_dims(dims).values for name, values in zip(predictors, aligned, strict=True)}
    return plan_for(basis, Predictors(x), None, None, None)[0]


def _whole_along(values: DataArray, dim: str) -> dict[Label, int | str]:
    """Joining chunks along `dim` makes them larger, so Dask may then cut the other dimensions anew."""
    return {} if len(values.chunksizes[dim]) == 1 else dict.fromkeys(values.dims, "auto") | {dim: -1}


def _fit_block(
    plan: Plan, more: Sequence[str], dtypes: dict[str, np.dtype], options: dict[str, Any], *arrays: AnyArray
) -> tuple[np.ndarray, ...]:
    """The outputs named in `dtypes`. `arrays` are y, the plan's predictors, and the options named in `more`."""
    y, *others = arrays
    x = dict(zip(plan.predictors, others, strict=False))
    given = dict(zip(more, others[len(x) :], strict=True))
    fit = fit_quietly(x, y, plan, **options | given)
    special = {
        "low": lambda: fit.conf_int()[..., 0],
        "high": lambda: fit.conf_int()[..., 1],
        "fitted": lambda: fit.predict(x),
        "residuals": lambda: fit.residuals(x, y),
        "leverage": lambda: fit.leverage(x, given.get("weights")),
    }
    results = {name: special[name]() if name in special else getattr(fit, name) for name in dtypes}
    return tuple(np.require(values, dtypes[name], "W") for name, values in results.items())
