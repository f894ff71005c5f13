import mpmath
import numpy as np
import pytest
from scipy import stats

from manyfit.results import probability
from tests.checks import assert_close

pytestmark = pytest.mark.core


def exact_tail(root, numerator, denominator):
    """By the hypergeometric series of the incomplete beta function, or that of its complement."""
    with mpmath.workdps(400):
        a, b, square = mpmath.mpf(denominator) / 2, mpmath.mpf(numerator) / 2, mpmath.mpf(root) ** 2
        x = a / (a + b * square)
        is_rest = x > 0.5
        a, b, x = (b, a, 1 - x) if is_rest else (a, b, x)
        part = x**a * (1 - x) ** b / (a * mpmath.beta(a, b)) * mpmath.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
        return float(1 - part if is_rest else part)


@pytest.mark.parametrize(
    ("root", "numerator", "denominator"),
    [
        (1e-9, 1, 1),
        (1e299, 1, 1),
        (1e100, 1, 3),
        (0.7, 1, 10),
        (2.1, 1, 31),
        (5e10, 1, 30),
        (1.96, 1, 10**7),
        (37, 1, 10**7),
        (0.01, 1, 10**7),
        (1.3, 4, 9),
        (16.6, 5, 10**7),
        (1.02, 2000, 10**6),
        (1e4, 40, 75),
    ],
)
def test_tails_keep_their_digits_however_small(root, numerator, denominator):
    assert_close(
        probability.tail(np.float64(root), numerator, denominator), exact_tail(root, numerator, denominator), 1e-11
    )


def test_tails_at_the_edges():
    roots, dof = np.array([0, np.inf, np.nan, 1, -2.0]), np.array([5, 5, 5, 0, 2])
    assert_close(probability.tail(roots, 1, dof), [1, 0, np.nan, np.nan, 1 - 2 / 6**0.5], atol=1e-300)


@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 1 - 2**-30])
def test_critical_values(level):
    dof = np.array([1, 2, 3, 7, 30, 1000, 10**7, 0])
    assert_close(probability.critical_t(level, dof, np.dtype(float)), stats.t.isf((1 - level) / 2, dof), 1e-10)
