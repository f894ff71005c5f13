"""What the command line writes."""

import csv

import numpy as np
import pandas as pd
import pytest

import manyfit as mf
from manyfit.cli.main import main
from manyfit.cli.writing import write_table

RESULTS = ["term", "coef", "stderr", "tvalue", "pvalue", "low", "high", "nobs", "r2", "status"]
POINTS = {"x": [0.0, 1, 2, 3], "y": [1.0, 3, 2, 7]}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["Status"], ["Status_key"]),
        (["status", "status_key", "COEF"], ["status_key_key", "status_key", "COEF_key"]),
        (["k", "K"], ["k", "K_key"]),
    ],
)
@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_a_key_gives_way_to_a_column_of_the_same_name(tmp_path, keys, expected, suffix, read):
    pd.DataFrame({key: f"of {key}" for key in keys} | POINTS).to_csv(tmp_path / "in.csv", index=False)
    main(["fit", f"{tmp_path}/in.csv", "y ~ x", *(f"--by={key}" for key in keys), f"--out={tmp_path}/out.{suffix}"])
    written = read(tmp_path / f"out.{suffix}")
    assert list(written) == expected + RESULTS and written["status"][0] == "OK"
    assert list(written.loc[0, expected]) == [f"of {key}" for key in keys]


def test_a_frame_keeps_every_key():
    keys = ["status", "status_key", "Status"]
    frame = mf.fit_table(pd.DataFrame({key: key for key in keys} | POINTS), "y ~ x", by=keys).to_frame()
    assert list(frame) == ["status_key_key", "status_key", "Status", *RESULTS] and list(frame.iloc[0, :3]) == keys


@pytest.mark.parametrize(("suffix", "own"), [("csv", ","), ("tsv", "\t")])
def test_no_separator_lays_a_formula_bare(tmp_path, suffix, own):
    texts = [f"a{gap}{start}1+1{gap}" for gap in ",;\t|\n\r" for start in ("=", "+", "-", "@", " =", '"=', "\uff1d")]
    table = {"first": np.array(texts, object), "b;=1,=2": np.array(texts, object), "=c": np.zeros(len(texts))}
    write_table(table, path := tmp_path / f"it's.{suffix}")
    for separator in ",;\t|":
        with path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.reader(file, delimiter=separator))
        assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@\uff1d"))]
        if separator == own:
            assert [row[1].replace("'", "") for row in rows[1:]] == texts


def test_text_that_is_no_formula_is_written_as_it_is(tmp_path):
    write_table({"k": np.array(["a;b", "a, -b", "x - y", "-5"], object)}, path := tmp_path / "out.csv")
    assert path.read_text().splitlines() == ['"k"', '"a;b"', '"a, -b"', '"x - y"', '"-5"']
