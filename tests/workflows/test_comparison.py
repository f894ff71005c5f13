import subprocess
import sys

import numpy as np
import pytest

import manyfit as mf
from manyfit.cli.compare import generate
from manyfit.cli.main import main
from tests.checks import assert_close, each_by_numpy, with_ones


def test_the_table_tells_why_the_solvers_differ():
    x, y = generate(fits=41, rows=20, predictors=2, condition=1e8, seed=0)
    X, comparison = with_ones(*x.values()), mf.compare(x, y)
    results = comparison.results
    assert list(comparison.fits) == ["cholesky", "qr", "plain gd", "gd"]
    assert_close(comparison.fits["qr"].coef, each_by_numpy(X, y), 1e-6)
    assert_close(np.linalg.cond(X.mT @ X), np.geomspace(1e8, 1, 41), 1e-6)
    assert_close(results["plain gd"].condition, 1e4, 1e-6)
    correlations = [np.linalg.cond(np.corrcoef(design[:, 1:].T)) for design in X]
    assert_close(results["gd"].condition, np.median(correlations), 1e-6)
    assert results["plain gd"].converged < 0.5 < results["gd"].converged
    assert results["plain gd"].steps > 10 * results["gd"].steps
    assert results["plain gd"].digits < 6 < results["gd"].digits < results["cholesky"].digits
    assert [line.split()[0] for line in repr(comparison).splitlines()] == ["solver", "cholesky", "qr", "plain", "gd"]


def test_the_command_prints_the_table_and_writes_the_plot(tmp_path, capsys):
    main(["compare", "--fits=41", "--rows=20", "--predictors=2", "--condition=30", f"--plot={tmp_path / 'race.png'}"])
    assert "plain gd" in capsys.readouterr().out
    assert (tmp_path / "race.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("option", "message"),
    [("--rows=4", "at least 5"), ("--fits=99999999", "the limit is"), ("--plot=race.txt", "ending in")],
)
def test_the_command_refuses_in_one_line(option, message):
    with pytest.raises(SystemExit, match=f"manyfit: .*{message}"):
        main(["compare", option])


def test_the_package_runs_as_a_command_and_imports_no_extra():
    # NumPy and JAX come first, so that whatever they import themselves is not counted.
    code = (
        "import sys, numpy, jax; before = set(sys.modules); import manyfit; "
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    imported = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert set(imported) - sys.stdlib_module_names - {"numpy", "jax", "jaxlib"} == {"manyfit"}
    result = subprocess.run(
        [sys.executable, "-m", "manyfit", "compare", "--condition=0"], capture_output=True, text=True
    )
    assert result.returncode == 2 and "must be from 1" in result.stderr
