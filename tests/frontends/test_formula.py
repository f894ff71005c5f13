import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyfit.bases import design
from manyfit.frontends.formula import Formula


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
