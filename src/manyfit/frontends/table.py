"""`fit_table`: a formula on a dataframe."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from manyfit.bases.basis import Basis
from manyfit.fitting import fit_quietly, warned
from manyfit.frontends.formula import Formula
from manyfit.inputs import arguments, columns, shapes
from manyfit.inputs.arrays import Values, as_values
from manyfit.inputs.keys import Groups
from manyfit.inputs.matching import Axis, Matcher, axes_of
from manyfit.inputs.predictors import Predictors
from manyfit.learning import plan_for
from manyfit.results import internals
from manyfit.results.labelled import TableFit, as_table_fit
from manyfit.results.model import ROW, Labels, pick_columns, read_responses, response_keys
from manyfit.types import UserData

Arguments = tuple[Formula, dict[str, UserData], Values, Basis, dict[str, Any]]


def fit_table(table: UserData, formula: str, by: UserData = None, weights: UserData = None, **options: Any) -> TableFit:
    """Fit a formula, such as "log(y) ~ x + poly(z, 2) + categorical(c)", to each group of a table.

    table: of pandas, polars or Arrow, or a mapping of names to columns.
    by: the name of the key column, or a list of them. With none there is one fit for each response.
    weights: the name of a column, or a weight for each row.
    The other options are those of `fit`.
    """
    return warned(fit_table_quietly(table, formula, by, weights, **options))


def fit_table_quietly(table: UserData, formula: str, by: UserData, weights: UserData, **options: Any) -> TableFit:
    model, x, y, basis, options = arguments_of(table, formula, by, weights, options)
    groups, axes = options["by"], (Axis(None, model.responses),) * (len(model.responses) > 1)
    for name in {"ridge", "lasso"} & set(options):
        given = arguments.for_each_fit(options[name], name, axes, groups.keys if groups else None)
        options[name] = as_values(given, name).array if axes_of(given) else given
    if len(model.responses) == 1:
        result = fit_quietly(x, y, basis, **options)
    elif groups is None:
        result = fit_quietly(x, y, basis, axis=0, **options)
    else:
        given = None if options["weights"] is None else as_values(options["weights"], "weights")
        plan, _ = plan_for(basis, Predictors(x), y, given, 0, groups)
        shape = (len(groups), len(model.responses))
        penalties = {n: shapes.per_fit(options[n], n, shape) for n in ("ridge", "lasso") if options.get(n) is not None}
        each = []  # A fit of groups takes one y at a time. The plan gives every response the same knots and levels.
        for k, column in enumerate(y.array.T):
            options |= {name: np.broadcast_to(penalty, shape)[:, k] for name, penalty in penalties.items()}
            each.append(fit_quietly(x, y.holding(column), plan, **options))
        result = internals.stack(each, 1)
    keys = response_keys(model.responses) if groups is None else groups.keys
    weights_name = weights if isinstance(weights, str) else None
    labels = Labels(keys, groups is not None, columns.library_of(table), model.responses, weights_name)
    return as_table_fit(result, labels, axes)


def arguments_of(table: UserData, formula: str, by: UserData, weights: UserData, options: dict[str, Any]) -> Arguments:
    """The formula's meaning, then x, y, the basis and the options as `fit` takes them."""
    if not isinstance(given := columns.as_mapping(table), Mapping):
        kind = type(table).__name__
        raise TypeError(f"table must be a dataframe of pandas, polars or Arrow, or a dict; got a {kind}")
    if fixed := {"intercept", "response", "axis"} & set(options):
        raise TypeError(f"a table takes no {fixed.pop()}=; the formula says it, as in 'log(y) ~ x - 1'")
    keys = [] if by is None else [by] if isinstance(by, str) else by
    if not (isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)):
        raise TypeError(f"by must be the name of a column, or a list of names; got a {type(by).__name__}")
    named = [*keys, *[weights] * isinstance(weights, str)]
    model = Formula.of(formula, [name for name in given if name not in named])
    used, y = pick_columns(given, [*model.columns, *named]), read_responses(given, model.responses)
    matcher = Matcher((), -1)
    used = matcher.match_predictors(used, used)
    if len(own := axes_of(weights)) > 1:  # One for each row and response.
        weights = Matcher((*matcher.axes[-1:], Axis(None, model.responses)), -2).match(weights, "weights")
    elif own:
        matcher.match(weights, "weights")
    names = list(dict.fromkeys(factor.name for term in model.terms for factor in term))
    x = {name: used[name] for name in names} or {ROW: np.zeros(len(y.array))}
    options = options | {
        "by": Groups.of({key: used[key] for key in keys}) if keys else None,
        "weights": used[weights] if isinstance(weights, str) else weights,
        "intercept": model.intercept,
        "response": model.response,
    }
    return model, x, y, model.basis({name for name in names if columns.has_categories(used[name])}), options
