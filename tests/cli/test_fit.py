import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from manyfit.cli.main import main
from tests.checks import assert_close
from tests.conftest import ROOT

CLEAN = "k,x,y\n007,0,1\n007,1,3\n007,2,2\n007,3,6.0\n7,0,0\n7,1,1\n7,2,2\n7,3,5\n7,4,\n"
LINES = [0.9, 1.4, -0.4, 1.6]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Fit a file's content, and give the rows that are written."""
    monkeypatch.chdir(tmp_path)

    def run(content, *more, formula="y ~ x"):
        (tmp_path / "in [1].csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        main(["fit", "in [1].csv", formula, "--by", "k", "--out", "out.csv", *more])
        with open("out.csv", encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return run


def with_dates(*dates):
    return "k,x,y\n" + "".join(f'a,"{date}",{y}\n' for date, y in zip(dates, [1, 3, 65], strict=True))


@pytest.mark.parametrize(
    ("content", "more"),
    [
        (CLEAN, []),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), []),
        ("\ufeff" + CLEAN.replace(",", "|").replace("\n", "\r"), []),
        ("sep=;\nSales, by x, y\n\n" + CLEAN.replace(",", ";").replace("k;x;y", "K;X;Y"), []),
        (CLEAN.replace(",", " , ").replace("\n", " ,\n\n,,\n"), []),
        (CLEAN.replace("4,\n", "4,NA\n7,#N/A,1\n7,5\n").replace("007", '"007"'), []),
        (CLEAN.replace("4,\n", "4,-999\n"), ["--na", "-999"]),
        (CLEAN.replace(",", ";").replace(".", ","), ["--decimal", ","]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
    ],
    ids=range(9),
)
@pytest.mark.core
def test_files_as_people_save_them(run, content, more):
    rows = run(content, *more)
    assert [row["k"] for row in rows] == ["007", "007", "7", "7"]
    assert_close([float(row["coef"]) for row in rows], LINES)


@pytest.mark.parametrize(
    ("content", "more"),
    [
        (with_dates("2030-01-01", "2030-01-02T09:00:00+09:00", "2030/02/02 00:00"), []),
        (with_dates("1 Jan 2030", "January 2, 2030", "02-Feb-2030"), []),
        (with_dates("1/1/2030", "1/2/2030 12:00 AM", "2/2/2030"), ["--dates", "mdy"]),
        (with_dates("01.01.30", "02.01.30", "02.02.30"), ["--dates", "dmy", "--century", "2000"]),
        (with_dates("13/01/2030", "14/01/2030", "14/02/2030"), []),
        (with_dates("1,000", "1,001", "1,032.0"), ["--decimal", "."]),
        (with_dates(*(2**60 + k for k in (0, 1, 32))), []),
    ],
    ids=range(7),
)
def test_spellings_of_dates_and_numbers(run, content, more):
    assert_close(float(run(content, *more)[1]["coef"]), 2)


@pytest.mark.parametrize(
    ("content", "formula", "message"),
    [
        (with_dates("1/1/2030", "1/2/2030", "2/2/2030"), "y ~ x", "'1/2/2030' in row 2 .* --dates dmy"),
        (with_dates("2030-01-01", "2030-02-30", "2030-03-01"), "y ~ x", "'2030-02-30' .* no date"),
        (with_dates("1", "1,500", "2"), "y ~ x", "'1,500' in row 2 .* --decimal ,"),
        (with_dates("1", "five", "2"), "y ~ x", r"'five' in row 2 .* categorical\(x\)"),
        (with_dates("EU", "NA", "EU"), "y ~ categorical(x)", "--na NA"),
        (CLEAN.replace("6.0", "6,5"), "y ~ x", "row 4 below the header has more cells"),
        (CLEAN + '"7,1,2\n7,3,4\n', "y ~ x", "cannot be read: .*quote"),
        (CLEAN.replace("x", "price"), "y ~ prise", "did you mean 'price'"),
        (CLEAN.replace("y", "y,x"), "y ~ x", "2 columns named 'x'"),
        (CLEAN.replace("007", "é").encode("cp1252"), "y ~ x", "--encoding cp1252"),
        ("k,x,y\n,1,2\n,2,3\n", "y ~ x", "no row can be used: there are 2 with no k"),
        ("", "y ~ x", "is empty"),
        ("k,x,y\n", "y ~ x", "no rows"),
        (CLEAN, "y ~ x^2", r"poly\(x, 2\)"),
    ],
    ids=range(14),
)
def test_an_error_is_one_line_and_spoils_no_file(run, tmp_path, content, formula, message):
    (tmp_path / "out.csv").write_text("earlier results")
    with pytest.raises(SystemExit, match=f"^manyfit: .*{message}.*$"):
        run(content, formula=formula)
    assert (tmp_path / "out.csv").read_text() == "earlier results" and len(list(tmp_path.iterdir())) == 2


def test_text_stays_text(run, capsys):
    keys = ["1.1", "1.10", "-5", "=1+1", "@a", "[red]", "NA", "a\x1b[2J\nb"]
    rows = run("k,x,y\n" + "".join(f'"{key}",{x},{x * x}\n' for key in keys for x in range(3)) + ",1,1\n1.1,,1\n")
    assert {row["k"] for row in rows} == {"'" * (key[0] in "=@") + key for key in keys}
    printed = capsys.readouterr()
    assert "left out 2: 1 with no k, 1 with no x." in printed.out and "8 fits, 8 OK" in printed.out
    assert "[red]" in printed.out and "\x1b" not in printed.out and "--na NA" in printed.err


def test_parquet_in_and_out_and_a_plot(tmp_path):
    table = pd.DataFrame({"k": [7] * 4 + [10] * 4, "x": [0, 1, 2, 3] * 2, "y": [1, 3, 2, 6, 0, 1, 2, 5.0]})
    table.to_parquet(source := tmp_path / "in.parquet")
    main(["fit", str(source), "y ~ x", "--by", "k", f"--out={tmp_path}/out.parquet", f"--plot={tmp_path}/fit.png"])
    tidy = pd.read_parquet(tmp_path / "out.parquet")
    assert tidy["k"].tolist() == [7, 7, 10, 10] and (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert_close(tidy["coef"], LINES)
    with pytest.raises(SystemExit, match="would overwrite the input"):
        main(["fit", str(source), "y ~ x", "--out", str(source)])


def test_the_command_on_the_first_screen():
    command = [sys.executable, "-m", "manyfit", "fit", "examples/gapminder.csv", "lifeExp ~ year", "--by", "country"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()
    first = pd.read_csv(ROOT / "examples" / "gapminder.csv")[:12]
    assert lines[:2] == ["Read 1,704 rows; left out none.", "Fit: 142 fits, 142 OK"]
    assert_close(np.array(lines[3].split()[1:3], float), np.polyfit(first["year"], first["lifeExp"], 1)[::-1], 1e-5)


def test_compare_on_a_file(tmp_path, capsys):
    (tmp_path / "in.csv").write_text(CLEAN)
    main(["compare", str(tmp_path / "in.csv"), "y ~ x", "--by", "k"])
    assert [line.split()[-2] for line in capsys.readouterr().out.splitlines()[3:7]] == ["100%"] * 4
