"""`fit_table`: a formula on a dataframe."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from manyfit.fitting import fit_quietly, warned
from manyfit.frontends.formula import Formula
from manyfit.inputs import arguments, columns, shapes
from manyfit.inputs.arrays import Values, as_values, side_by_side
from manyfit.inputs.keys import Groups, Keys
from manyfit.inputs.labels import nearest
from manyfit.inputs.matching import Axis, Matcher, axes_of
from manyfit.inputs.predictors import Predictors
from manyfit.learning import plan_for
from manyfit.results.fit import Fit
from manyfit.results.labelled import LabelledFit

ROW = "row"  # The predictor of a model that has none, and still needs its rows counted.


@dataclass(frozen=True, repr=False, eq=False)
class TableFit(LabelledFit):
    """Its axes are the groups, if there are any, then the responses, if there are several.

    Where a `Fit` takes x, y, `by` and `weights`, this finds them all in one table.
    """

    responses: tuple[str, ...]
    _weights: str | None

    def residuals(self, x: Any, y: Any = None, *, by: Any = None) -> Any:
        return super().residuals(x, _observed(x, self.responses) if y is None else y, by=by)

    def _matched(self, x: Any, y: Any, weights: Any, by: Any) -> tuple[Any, Any, Any, Any]:
        if isinstance(x, Mapping):  # Its keys and responses are read too, so their rows must line up.
            Matcher((), -1).match_predictors(x, [*self._model.predictors, *self.responses, *self._keys.parts])
        return super()._matched(x, y, weights, by)

    def leverage(self, x: Any, weights: Any = None, *, by: Any = None) -> Any:
        return super().leverage(x, self._weights_in(x, weights), by=by)

    def interval(
        self, x: Any, kind: str = "confidence", level: float = 0.95, weights: Any = None, *, by: Any = None
    ) -> tuple[Any, Any]:
        return super().interval(
            x, kind, level, self._weights_in(x, weights) if kind == "prediction" else weights, by=by
        )

    def plot(self, x: Any, y: Any = None, ax: Any = None, *, by: Any = None) -> Any:
        return super().plot(x, _observed(x, self.responses) if y is None else y, ax, by=by)

    def __getitem__(self, index: Any) -> Fit:
        chosen = super().__getitem__(index) if self._is_grouped else self._unlabelled()[index]
        if self._is_grouped and len(self.responses) > 1 and isinstance(index, int | np.integer):
            model, keys = replace(chosen._model, after_rows=1), _keys_of(self.responses)
            return replace(
                self, _solution=chosen._solution, _design=chosen._design, _model=model, _keys=keys, _is_grouped=False
            )
        return chosen

    def _predictors(self, x: Any) -> Any:
        table = columns.as_mapping(x)
        if self._design.spec.columns or self._model.predictors != (ROW,) or not isinstance(table, Mapping):
            return x
        column = next(iter(table.values()))
        return {ROW: np.zeros(len(getattr(column, "places", column)))}

    def _axes(self) -> list[Keys]:
        return [self._keys] * self._is_grouped + [_keys_of(self.responses)] * (len(self.responses) > 1)

    def _response_name(self, index: tuple[int, ...]) -> str:
        return self.responses[index[-1] if len(self.responses) > 1 else 0]

    def _fit_of_each_row(self, by: Any, x: Any) -> np.ndarray | None:
        if by is None and self._is_grouped and isinstance(table := columns.as_mapping(x), Mapping):
            by = _picked(table, self._keys.parts)
        return super()._fit_of_each_row(by, x)

    def _weights_in(self, table: Any, weights: Any) -> Any:
        name, table = weights if isinstance(weights, str) else self._weights, columns.as_mapping(table)
        is_named = isinstance(weights, str) or (weights is None and isinstance(table, Mapping) and name in table)
        return _picked(table, [str(name)])[str(name)] if is_named else weights


def fit_table(table: Any, formula: str, by: Any = None, weights: Any = None, **options: Any) -> TableFit:
    """Fit a formula, such as "log(y) ~ x + poly(z, 2) + categorical(c)", to each group of a table.

    table: of pandas, polars or Arrow, or a mapping of names to columns.
    by: the name of the key column, or a list of them. With none there is one fit for each response.
    weights: the name of a column, or a weight for each row.
    The other options are those of `fit`.
    """
    return warned(fit_table_quietly(table, formula, by, weights, **options))


def fit_table_quietly(table: Any, formula: str, by: Any = None, weights: Any = None, **options: Any) -> TableFit:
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
        each = [
            fit_quietly(
                x,
                y.holding(column),
                plan,
                **options | {n: np.broadcast_to(p, shape)[:, k] for n, p in penalties.items()},
            )
            for k, column in enumerate(y.array.T)
        ]
        solution, transforms = jax.tree.map(
            lambda *a: np.stack(a, 1), *((f._solution, f._design.transforms) for f in each)
        )
        result = Fit(solution, replace(each[0]._design, transforms=transforms), each[0]._model)
    return TableFit(
        result._solution,
        result._design,
        replace(result._model, axes=axes),
        _keys_of(model.responses) if groups is None else groups.keys,
        groups is not None,
        columns.library_of(table),
        model.responses,
        weights if isinstance(weights, str) else None,
    )


def arguments_of(table: Any, formula: str, by: Any, weights: Any, options: dict[str, Any]) -> tuple[Any, ...]:
    """The formula's meaning, then x, y, the basis and the options as `fit` takes them."""
    if not isinstance(given := columns.as_mapping(table), Mapping):
        raise TypeError(
            f"table must be a dataframe of pandas, polars or Arrow, or a dict; got a {type(table).__name__}"
        )
    if fixed := {"intercept", "response", "axis"} & set(options):
        raise TypeError(f"a table takes no {fixed.pop()}=; the formula says it, as in 'log(y) ~ x - 1'")
    keys = [] if by is None else [by] if isinstance(by, str) else by
    if not (isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)):
        raise TypeError(f"by must be the name of a column, or a list of names; got a {type(by).__name__}")
    named = [*keys, *[weights] * isinstance(weights, str)]
    model = Formula.of(formula, [name for name in given if name not in named])
    used, y = _picked(given, [*model.columns, *named]), _observed(given, model.responses)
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


def _picked(table: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    for name in names:
        if name not in table:
            known = list(table)
            raise ValueError(f"the table has no column {name!r}{nearest(name, known) or f'; it has {known[:20]}'}")
    return {name: table[name] for name in names}


def _observed(table: Any, responses: Sequence[str]) -> Values:
    parts = [
        as_values(column, f"column {name!r}") for name, column in _picked(columns.as_mapping(table), responses).items()
    ]
    return parts[0] if len(parts) == 1 else side_by_side(parts, "the responses")


def _keys_of(responses: Sequence[str]) -> Keys:
    return Keys.plain("response", np.array(responses, object))
