import numpy as np
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import manyfit as mf
from manyfit.bases import design
from manyfit.bases.categories import Indicators
from manyfit.frontends.formula import Formula, _with_dates
from tests.checks import assert_close

WAVES = "cos({0}*pi*a/4) sin({0}*pi*a/4)"


def names_of(text):
    formula = Formula.of(text, ["y", "a", "b"])
    plan = design.plan(formula.basis({"f", "g"}), formula.columns, lambda name: (1, 2))
    return " ".join(plan.names(formula.intercept))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("y~1", "intercept"),
        ("y ~ b + a + b", "intercept b a"),
        ("y ~ a*b - 1", "a b a:b"),
        ("y ~ -1 + a:b + b:a + a:a", "a:b a"),
        ("y ~ 0 + (a + b):c", "a:c b:c"),
        ("y ~ a*b*c - a:b:c - (b + c)", "intercept a a:b a:c b:c"),
        ("y ~ a/b", "intercept a a:b"),
        ("y ~ . - a", "intercept b"),
        ("y ~ a + -1", "a"),
        ("y ~ `unit price` + Sepal.Length + `a` + a", "intercept unit price Sepal.Length a"),
        ("y ~ poly(log(a), 2) + sqrt(b)", "intercept log(a) log(a)^2 sqrt(b)"),
        ("y ~ hinge(a, -1.5) + hinge(b, '2030-01-01')", "intercept hinge(a, -1.5) hinge(b, 2030-01-01)"),
        ("y ~ spline(a, knots=c(1), natural=TRUE)", "intercept spline(a)[1] spline(a)[2]"),
        ("y ~ categorical(a, ['z', 'x']) + f", "intercept a[x] f[2]"),
        ("y ~ f + g - 1", "f[1] f[2] g[2]"),
        ("y ~ a*f", "intercept a f[2] a:f[2]"),
        ("y ~ f + f:a", "intercept f[2] f[1]:a f[2]:a"),
        ("y ~ f + f:g", "intercept f[2] f[1]:g[2] f[2]:g[2]"),
        ("y ~ 0 + f:g", "f[1]:g[1] f[1]:g[2] f[2]:g[1] f[2]:g[2]"),
        ("y ~ f:g", "intercept g[2] f[2]:g[1] f[2]:g[2]"),
        ("y ~ a:f + a:g", "intercept a:f[1] a:f[2] a:g[2]"),
        ("y ~ a:f + poly(a, 2)", "intercept a:f[2] a a^2"),
        ("y ~ a + poly(a, 2)", "intercept a a^2"),
        ("y ~ a + poly(a, 2):f", "intercept a a:f[2] a^2:f[1] a^2:f[2]"),
        ("y ~ f + categorical(f):g", "intercept f[2] f[1]:g[2] f[2]:g[2]"),
        ("y ~ fourier(a, 4) + cos(b) + fourier(a, 4, 2)", f"intercept {WAVES.format(2)} cos(b) {WAVES.format(4)}"),
        ("y ~ chebyshev(a, 2) + a:f", "intercept chebyshev(a)[1] chebyshev(a)[2] a:f[2]"),
        ("y ~ 0 + chebyshev(a, 2) + a:f", "chebyshev(a)[1] chebyshev(a)[2] a:f[1] a:f[2]"),
        ("y ~ categorical(f, drop_first=False) + g", "intercept f[1] f[2] g[2]"),
        ("y ~ 0 + g + categorical(f, drop_first=False)", "g[2] f[1] f[2]"),
        ("y ~ 0 + categorical(f, None, True) + a:categorical(g, drop_first=True)", "f[2] a:g[2]"),
        ("y ~ 0 + categorical(f, drop_first=True) + f", "f[2] f[1]"),
    ],
)
def test_terms_follow_r(text, names):
    assert names_of(text) == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x^2", r"write poly\(x, 2\)"),
        ("y ~ I(x**2)", r"write poly\(x, 2\)"),
        ("y = x", "needs a ~"),
        ("y ~ ", "its end where it needs a column"),
        ("y ~ unit price", "backticks"),
        ("y ~ log(x + 1)", "no arithmetic"),
        ("y ~ C(x)", "write categorical"),
        ("y ~ ploy(x, 2)", "did you mean 'poly'"),
        ("y ~ poly(x)", "missing 1 required"),
        ("y ~ __import__(os)", "no function '__import__'"),
        ("y ~ a:1", "only be added or taken away"),
        ("a*b ~ x", "left of the ~"),
        ("log(a) + b ~ x", "transformed alike"),
        ("y ~ " + "(" * 50 + "x" + ")" * 50, "nests too deeply"),
        ("y ~ " + "x + " * 6000 + "x", "the limit is 20,000"),
        ("y ~ " + "*".join(f"(a{k} + b{k})" for k in range(40)), "the limit is 2,000 columns"),
        ("y ~ poly(a, 50):poly(b, 50)", "the limit is 2,000"),
        ("y ~ " + ":".join(f"poly(a{k}, 50)" for k in range(10)), "the limit is 2,000"),
        ("y ~ poly(a, 50):" + ":".join(f"categorical(f{k})" for k in range(8)) + ":poly(b, 40)", "the limit is 2,000"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(ValueError, match=message):
        names_of(text)


PIECES = [*"abf+-*:/().,01~^`'=[] ", "2", "1e999", "poly(", "spline(a,", "log(", "categorical(", "df=", "None", "'x'"]


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=12).map(lambda pieces: "y ~ a" + "".join(pieces)))
def test_any_text_gives_a_model_or_a_clear_error(text):
    try:
        assert isinstance(names_of(text), str)
    except ValueError as error:
        assert any(word in str(error) for word in ("formula", "~", "intercept", "categorical", "column"))


def test_only_text_that_starts_with_a_year_is_a_date():
    dates = (np.datetime64("2030"), np.datetime64("2030-02-01"))
    assert _with_dates(("2030", "2030-02-01", "90D", "1000D", "year")) == (*dates, "90D", "1000D", "year")


SPLINE = "spline(x, knots=[0], bounds=[-1, 1])"
LEVELS = {"a": (0, 1, 2), "b": (0, 1), "c": (0, 1)}
# Each numeric factor as patsy is to read it.
NUMERIC = {
    "x": "x",
    "z": "z",
    "poly(x, 2)": "np.c_[x, x**2]",
    "poly(log(z), 2)": "np.c_[np.log(z), np.log(z)**2]",
    "log(z)": "np.log(z)",
    SPLINE: "bs(x, knots=[0], lower_bound=-1, upper_bound=1)",
}


def crossed(rng, repeats):
    """A table with every combination of the levels, that many times."""
    table = dict(zip(LEVELS, np.indices([repeats, *map(len, LEVELS.values())]).reshape(4, -1)[1:], strict=True))
    rows = len(table["a"])
    return table | {"x": rng.uniform(-1, 1, rows), "z": np.exp(rng.uniform(-2, 2, rows)), "y": rng.normal(size=rows)}


def columns_by_numpy(text, table):
    """The formula's columns, without compiling anything."""
    formula = Formula.of(text)
    plan = design.plan(formula.basis(LEVELS), formula.columns, LEVELS.get)
    sources = [table[name] for name, _ in plan.inputs]
    for transform, step in zip(plan.transforms, plan.steps, strict=True):
        argument = sources[step.argument[0]]
        if isinstance(transform, Indicators):
            sources += [argument == level for level in range(transform.drop_first, transform.count)]
        elif step.width == 1:
            sources.append(np.log(argument))
        else:
            sources += list(patsy.bs(argument, knots=[0], lower_bound=-1, upper_bound=1).T)
    columns = [np.prod([sources[k] for k in column.sources], 0) for column in plan.columns]
    return np.array([np.ones(len(table["y"]))] * formula.intercept + columns, float).T


def by_patsy(intercept, terms, table):
    """The true rank, since patsy's own columns overlap where numeric factors do, and the fitted values."""
    terms = [":".join(NUMERIC.get(f, f"C({f})") for f in term) for term in terms]
    X = patsy.dmatrix(" + ".join([intercept, *terms]), table)
    coef, _, rank, _ = np.linalg.lstsq(X, table["y"], rcond=1e-11)
    return rank, X @ coef


def test_random_formulas_have_the_rank_and_the_fitted_values_of_patsy(rng):
    table = crossed(rng, 40)
    for _ in range(100):
        curve = rng.choice(["poly(x, 2)", SPLINE])  # With both and no constant, the rank depends on the bounds.
        terms = [
            rng.permutation(
                [
                    *rng.choice(list(LEVELS), rng.integers(not numeric, 4), replace=False),
                    *rng.choice(["x", curve], numeric % 2),
                    *rng.choice(["z", "log(z)", "poly(log(z), 2)"], numeric // 2),
                ]
            )
            for numeric in rng.choice(4, rng.integers(1, 6), p=[0.4, 0.4, 0.1, 0.1])
        ]
        intercept = str(rng.integers(2))
        text = "y ~ " + " + ".join([intercept, *map(":".join, terms)])
        X, (rank, fitted) = columns_by_numpy(text, table), by_patsy(intercept, terms, table)
        assert X.shape[1] == rank, text
        assert_close(X @ np.linalg.lstsq(X, table["y"])[0], fitted, 0, 1e-9)


@pytest.mark.parametrize(
    "terms", [["ab"], [["poly(x, 2)"], "xa"], ["xb", [SPLINE, "b"], "b"]], ids=["a:b", "poly", "spline"]
)
def test_formulas_that_leave_margins_out_are_fitted(rng, terms):
    table = crossed(rng, 3)
    rank, fitted = by_patsy("1", terms, table)
    text = " + ".join(":".join(f"categorical({f})" if f in LEVELS else f for f in term) for term in terms)
    fit = mf.fit_table(table, "y ~ " + text)
    assert (fit.status, len(fit.coef)) == (mf.Status.OK, rank)
    assert_close(fit.predict(table), fitted, 0, 1e-10)
