import numpy as np
import pandas as pd
import pytest

import manyfit as mf
from tests import nist
from tests.checks import assert_close
from tests.conftest import ROOT


@pytest.mark.parametrize("name", nist.NAMES)
def test_nist(reference_data, name):
    case = nist.load(reference_data("nist.json"))[name]
    for solver, wanted in [("auto", 10), ("qr", 13)]:
        fit = nist.fit(case, solver=solver)
        assert fit.ok
        assert nist.digits(fit.coef, case["coef"]) >= wanted
        assert min(nist.digits(getattr(fit, key), case[key]) for key in ("stderr", "sigma", "r2")) >= 9


def test_cholesky_owns_up_on_filip(reference_data):
    with pytest.warns(mf.FitWarning, match="INACCURATE"):
        nist.fit(nist.load(reference_data("nist.json"))["Filip"], solver="cholesky")


@pytest.mark.parametrize(("solver", "rtol"), [("auto", 1e-10), ("cholesky", 1e-10), ("qr", 1e-10), ("gd", 1e-6)])
def test_gapminder(reference_data, solver, rtol):
    wanted = pd.read_csv(reference_data("gapminder.expected.csv"), index_col="country")
    table = pd.read_csv(ROOT / "examples" / "gapminder.csv")
    life = table.pivot(index="country", columns="year", values="lifeExp").loc[wanted.index]
    fit = mf.fit(np.array(life.columns), life.to_numpy(), solver=solver)
    assert fit.shape == (142,) and fit.ok.all()
    assert_close(fit.coef, wanted[["intercept", "slope"]], rtol)
    assert_close(fit.stderr, wanted[["intercept_se", "slope_se"]])
    for key in ("sigma", "r2", "nobs"):
        assert_close(getattr(fit, key), wanted[key])
