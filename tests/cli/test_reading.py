"""What the command line reads from a file. Nothing is fitted here."""

import argparse

import numpy as np
import pandas as pd
import pytest

from manyfit.cli import loading

ROWS = "k,x,y,note\na,1,10,\na,2,30,\na,4,20,\na,9,70,\n"
COMPOSED, COMBINING = "caf\u00e9", "cafe\u0301"


@pytest.fixture
def load(tmp_path, capsys):
    """Read a file's content, and give its columns as lists, the account of its rows, and the notices."""

    def load(content, more="", formula="y ~ x"):
        if isinstance(content, str):
            (path := tmp_path / "in.csv").write_text(content, encoding="utf-8")
        else:
            pd.DataFrame(content).to_parquet(path := tmp_path / "in.parquet")
        loading.add_options(parser := argparse.ArgumentParser())
        table, account = loading.load(parser.parse_args(more.split(), argparse.Namespace(file=path, formula=formula)))
        table = {name: list(c.values[c.places] if hasattr(c, "places") else c) for name, c in table.items()}
        return table, account, capsys.readouterr().err

    return load


def with_x(cells, separator=";"):
    return f"x{separator}y\n" + "".join(f'"{cell}"{separator}7\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "separator", "more", "expected"),
    [
        (["1,5", "2,25"], ";", "", [1.5, 2.25]),
        (["2255,89", "3"], ";", "", [2255.89, 3]),
        (["1,5", "−2,25", "1,5E+03"], "\t", "", [1.5, -2.25, 1500]),
        (["1,5", "1.050", "1.234.567,5"], ",", "", [1.5, 1050, 1234567.5]),
        (["1,050", "1,234,567.5", "12,34,567"], "|", "", [1050, 1234567.5, 1234567]),
        (["1 050", "1'050.5", "1\u2019050", "1\u202f050"], ";", "", [1050, 1050.5, 1050, 1050]),
        (["950", "1.050"], ";", "--decimal ,", [950, 1050]),
        (["950", "1.050"], ";", "--decimal .", [950, 1.05]),
        (["0.950", "1.050"], ";", "", [0.95, 1.05]),
        (["1.050", "1.150"], ",", "", [1.05, 1.15]),
        (["2", "1.125"], ",", "", [2, 1.125]),
        (["20300131", "20300201"], ",", "--number x", [20300131, 20300201]),
        (["20300131", "20300132"], ",", "", [20300131, 20300132]),
        (["$1,200.50", "($0.5)", "-$2", "3.5-", "\uff11\uff0e\uff15"], ",", "", [1200.5, -0.5, -2, -3.5, 1.5]),
        (["1.200,50 €", "-3 €"], ";", "", [1200.5, -3]),
        (["1", "-999.0"], ",", "--na -999", [1, np.nan]),
    ],
)
def test_numbers(load, cells, separator, more, expected):
    np.testing.assert_array_equal(load(with_x(cells, separator), more)[0]["x"], expected)


@pytest.mark.parametrize("separator", ";\t|,")
@pytest.mark.parametrize("mark", ".,")
def test_a_mark_that_may_group_thousands_is_refused(load, separator, mark):
    with pytest.raises(ValueError, match=r"'1.050' in row 2 .* thousands; pass --decimal ,"):
        load(with_x(["950", f"1{mark}050", f"1{mark}150", f"1{mark}250"], separator))


def test_another_column_may_show_the_decimal_mark(load):
    assert load("x\ty\n1.050\t0.5\n1.150\t2\n")[0]["x"] == [1.05, 1.15]
    assert load("x;y\n1,050;0,5\n1,150;2\n")[0]["x"] == [1.05, 1.15]
    with pytest.raises(ValueError, match="--decimal"):
        load('x,y\n1.051,"0,5"\n1.152,2\n')


@pytest.mark.parametrize(
    ("cells", "more", "expected"),
    [
        (["2030-03-31 00:00:00 GMT", "2030-03-31 02:00:00 BST"], "--zone bst=+01:00", ["2030-03-31", "2030-03-31T01"]),
        (["13/01/2030 7:00 PM EST", "14/01/2030 00:00 Z"], "--zone EST=-5", ["2030-01-14"] * 2),
        (["2030-01-01 05:30 +05:30", "2029-12-31 23:30:00 UTC-00:30", "1 Jan 2030 1:00 GMT+1"], "", ["2030"] * 3),
        (
            ["2030-03-31 00:30 Europe/London", "2030-03-31 02:00 Europe/London"],
            "",
            ["2030-03-31T00:30", "2030-03-31T01"],
        ),
        (["2030-01-01T01:00:00.000000001+01", "2029-12-31 24:00Z"], "", ["2030-01-01T00:00:00.000000001", "2030"]),
        (["15-Jan-65", "15-Jan-72"], "--century 1900", ["1965-01-15", "1972-01-15"]),
        (["15-Jan-65", "15-Jan-72"], "--century 2000", ["2065-01-15", "2072-01-15"]),
        (["1/31/50", "2/29/00", "1/31/49 6:00"], "--century 1950", ["1950-01-31", "2000-02-29", "2049-01-31T06"]),
        (["Jan-65", "February 65"], "--century 1900", ["1965-01", "1965-02"]),
        (["20300131", "20300201"], "--dates ymd", ["2030-01-31", "2030-02-01"]),
        (["31012030", "01022030"], "--dates dmy", ["2030-01-31", "2030-02-01"]),
        (["203012", "203101"], "--dates ymd", ["2030-12", "2031-01"]),
    ],
)
def test_dates(load, cells, more, expected):
    table, _, notices = load(with_x(cells), more)
    assert table["x"] == list(map(np.datetime64, expected)) and not notices


@pytest.mark.parametrize(
    ("cells", "more", "message"),
    [
        (["2030-03-30 21:00:00 GMT", "2030-03-31 05:00:00 BST"], "", "row 2 .* --zone BST="),
        *(([f"2030-07-01 12:00:00 {zone}"], "", f"--zone {zone}=") for zone in ("IST", "CST", "CET")),
        (["2030-10-27 01:30:00 Europe/London"], "", "repeat or skip"),
        (["2030-03-31 01:30:00 Europe/London"], "", "repeat or skip"),
        (["2030-01-01 25:00"], "", "time of day"),
        (["2030-01-01 12:00:00+99:00"], "", "no one meaning"),
        (["15-Jan-65", "15-Jan-72"], "", "'15-Jan-65' in row 1 .* --century 1900"),
        (["1/31/2030", "1/31/65 10:00"], "", "row 2 .* --century"),
        (["65-01-31"], "--dates ymd", "--century"),
        (["01.02.03"], "", "--dates dmy.* --century"),
        (["28/02/00", "29/02/00"], "--dates dmy --century 1900", "'29/02/00' .* no date"),
        (["20300131", "20300201"], "", "--dates ymd .* --number 'x'"),
        (["20300131235900"], "", "--dates ymd"),
        (["1.050", "1.150"], "", "thousands; pass --decimal"),
        (["1.5", "2,5"], "", "'2,5' in row 2 .* --decimal"),
        (["0.123"], "--decimal ,", "not a number"),
        (["$1", "€2"], "", "'€2' in row 2 .* not a number"),
        (["1.050 €", "950 €"], "", "thousands"),
        (["5", "(1)"], "", "brackets"),
        (["5%"], "", "unit"),
        (["2030_1"], "", "not a number"),
    ],
)
def test_a_cell_with_two_readings_or_none_is_refused(load, cells, more, message):
    with pytest.raises(ValueError, match=message):
        load(with_x(cells), more)


def test_a_time_with_no_zone_among_zoned_ones_gets_a_notice(load):
    assert "row 2 below the header, which has no zone" in load(with_x(["2030-01-01 09:00+09", "2030-01-01 09:00"]))[2]


def test_accents_typed_in_two_ways_are_one_text(load):
    table, _, notices = load(f"k,y\n{COMBINING},1\ncaff,5\n{COMPOSED},2\n", "--by k", "y ~ 1")
    assert table["k"] == [COMPOSED, "caff", COMPOSED] and not notices
    alone = f"{COMBINING},y\n{COMBINING},1\nb,2\n"
    assert load(alone, f"--by {COMPOSED}", "y ~ 1")[0][COMPOSED] == [COMBINING, "b"]
    formula = f"y ~ categorical(`{COMPOSED}`, levels=['{COMPOSED}', 'b'])"
    assert load(alone, "", formula)[0][COMPOSED] == [COMPOSED, "b"]
    assert "left out 1" in load(alone, f"--by {COMPOSED} --na {COMPOSED}", "y ~ 1")[1]


@pytest.mark.parametrize(
    "pair", [("Oslo", "oslo"), ("É", "e\u0301"), ("a  b", "a b"), ("a", "a\0"), ("ab", "a\u200bb")]
)
@pytest.mark.parametrize(("more", "formula"), [("--by k", "y ~ 1"), ("", "y ~ categorical(k)")])
def test_labels_that_look_alike_stay_apart_with_a_notice(load, pair, more, formula):
    table, _, notices = load(f"k,y\n{pair[0]},1\n{pair[1]},2\n", more, formula)
    assert table["k"] == list(pair) and "column 'k' holds both" in notices


def test_a_key_that_may_be_missing_gets_a_notice(load):
    assert "--na '#N/A'" in load(ROWS + "#N/A,3,3,\n", "--by k")[2]


@pytest.mark.parametrize(
    ("content", "row"),
    [
        (ROWS + ",16,130,\n", 5),
        (ROWS + "Total,16,130,\n", 5),
        (ROWS + "Yhteensä,4,130.1,\nSource: ours,,,\n", 5),
        (ROWS.replace("note\n", "note\nall,16,130,\n"), 1),
        (ROWS.replace("a,4", "a Total,3,40,\na,4"), 3),
        (ROWS + ",4,32.5, Average: \n", 5),
    ],
    ids=range(6),
)
def test_a_row_of_totals_gets_a_notice_or_is_dropped(load, content, row):
    assert f"row {row} below the header looks like totals" in load(content)[2]
    table, account, notices = load(content, "--totals drop")
    assert table["y"][:4] == [10, 30, 20, 70] and "1 of totals" in account and not notices
    assert not load(content, "--totals keep")[2]


def test_a_dropped_row_of_totals_leaves_no_key_and_no_word_among_numbers(load):
    table = load(ROWS + "all,Total,130,\n", "--by k --totals drop")[0]
    assert (table["k"], table["x"]) == (["a"] * 4, [1, 2, 4, 9])


def test_a_clean_file_gets_no_notice(load):
    assert load(ROWS, "--by k")[1:] == ("Read 4 rows; left out none.", "")
    assert not load("x,y\n0,1\n1,2\n2,3\n")[2]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "content",
    [
        ROWS.replace("10,", '10,"big').replace("20,", '20,pipe 5"'),
        ROWS.replace("10,", '10,"').replace("30,", '30,"'),
        ROWS.replace("a,1", '"a,1').replace("a,9", 'a",9'),
        ROWS.replace("10,", '10,"big').replace("20,", '20,a 5" pipe'),
        ROWS.replace("10,", '10,"big'),
    ],
    ids=range(5),
)
def test_stray_quotes_swallow_no_rows(load, content, separator):
    with pytest.raises(ValueError, match=r"quote.* --quotes plain"):
        load(content := content.replace(",", separator))
    assert load(content, "--quotes plain")[0]["y"] == [10, 30, 20, 70]


def test_a_cell_may_span_lines(load):
    assert load(ROWS.replace("10,", '10,"1 High St,\nLeeds, UK\n\nTel. 5"'))[0]["y"] == [10, 30, 20, 70]
    assert load(ROWS.replace("10,", '10,"was:\na,1,11,"'), "--quotes multiline")[0]["y"] == [10, 30, 20, 70]


@pytest.mark.parametrize("cells", ["a,30,5", "a,2,5,30,"])
def test_a_row_whose_cells_may_have_shifted_gets_a_notice(load, cells):
    assert "row 2 below the header" in load(ROWS.replace("a,2,30,", cells))[2]


def test_parquet_follows_the_same_rules(load):
    table = {"k": [1, -999, 1, 1], "x": [20300131, 20300201, 20300202, 20300203], "y": [1.0, 2.0, -999.0, 4.0]}
    with pytest.raises(ValueError, match="--dates ymd"):
        load(table)
    assert "left out 2: 1 with no k, 1 with no y" in load(table, "--by k --na -999 --dates ymd")[1]
    assert "looks like totals" in load({"x": [1, 2, 4, 7], "y": [1.5, 2, 3, 6.5]})[2]
