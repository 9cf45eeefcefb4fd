"""`relate` reads a column's cells as people mean them, or refuses them with advice that works."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
import tiny
from test_relate import ROWS, changed, figures

from factorize import FactorizeError
from factorize.corpus.columns import Column
from factorize.tables.table import Cells
from factorize.tables.variables import read_variable, refuse_codes


def cells_of(spellings, name="y", copies=1):
    return Cells(Column(name, "--target"), spellings, np.tile(np.arange(len(spellings)), copies))


@pytest.mark.parametrize(
    ("name", "cells", "kind", "values"),
    [
        ("y", ["4", "4.5", "'3", "", "n/a", "-", "−2", "1e2"], "number", [4, 4.5, 3, None, None, None, -2, 100]),
        ("y", ["$1,200.50", "-$3", "(0.25)", "1 000", "4 USD"], "number", [1200.5, -3, -0.25, 1000, 4]),
        ("y", ["45%", "0", "3.5 %"], "number", [45, 0, 3.5]),
        ("y", ["4,5", "1.200", "3 €", "0,25"], "number", [4.5, 1200, 3, 0.25]),
        ("y", ["1.234", "2.345", "3.45"], "number", [1.234, 2.345, 3.45]),
        ("y", ["4.5", "3,5", "1'250", "1,20,000"], "number", [4.5, 3.5, 1250, 120_000]),
        ("y", [*"123456789", "five"], "number", [*range(1, 10), None]),
        ("y", ["86", "2.6K", "1.5M", "3 k"], "number", [86, 2600, 1.5e6, 3000]),
        ("y", ["$1.5m", "$20k", "$2bn"], "number", [1.5e6, 2e4, 2e9]),
        ("y", ["12 min", "3 mins", "2 hours", "90s", "1h 30m"], "number", [12, 3, 120, 1.5, 90]),
        ("y", ["500 m", "20m", "1.5 km"], "number", [500, 20, 1500]),
        ("y", ["1:30", "0:05", "1:00:00"], "number", [90, 5, 3600]),
        ("y", ["1 star", "4 stars", "5 Stars"], "number", [1, 4, 5]),
        ("y", ["4/5", "3 out of 5", "2.5/5"], "number", [4, 3, 2.5]),
        ("y", ["1st", "2nd", "3rd"], "classes", [0, 1, 2]),
        ("y", ["3G", "4G", "5G"], "classes", [0, 1, 2]),
        ("y", ["18-24", "25-34", "35+"], "classes", [0, 1, 2]),
        ("y", ["TRUE", "no", "1", "0", "None", "y"], "yes/no", [1, 0, 1, 0, None, 1]),
        ("y", ["1.0", "1", "-1"], "yes/no", [1, 1, 0]),
        ("y", ["Good", "terrible", "good"], "yes/no", [1, 0, 1]),
        ("y", ["none", "mild", "severe", "NA"], "classes", [1, 0, 2, None]),
        ("y", ["NA", "EUR", "APAC", ""], "classes", [2, 1, 0, None]),
        ("Topic_ID", ["10", "2", "7"], "classes", [2, 0, 1]),
    ],
)
def test_cells_are_read_as_people_mean_them(name, cells, kind, values):
    found = read_variable(cells_of(cells, name))
    assert found.kind == kind
    np.testing.assert_allclose(found.values, np.array(values, float))


DAYS = pd.to_datetime(["2021-12-01", "2022-04-23", "2023-01-07"])


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d 00:00", "%Y-%m-%dT02:00:00+02:00", "%Y%m%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%y"),
        *("%B %d, %Y", "%d-%b-%y", "%a %b %d 00:00:00 +0000 %Y", "%m.%Y", "%m/%Y", "%Y-%m", "%b %Y", "%b-%y"),
    ],
)
def test_a_date_is_a_number_of_days(spelling):
    found = read_variable(cells_of([*DAYS.strftime(spelling), "N/A"]))
    expected = DAYS if "%d" in spelling else DAYS.to_period("M").to_timestamp()
    assert found.unit == "date"
    np.testing.assert_array_equal(found.values, [*(expected - pd.Timestamp(0)).days, np.nan])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["$81", "¥13050", "$7"], r"both '\$81' and '¥13050'"),
        (["4/5", "7/10", "3/5"], "both '4/5' and '7/10'"),
        (["3 kg", "4 km", "5 kg"], "both '3 kg' and '4 km'"),
        (["23/01/2022", "01/23/2022", "02/02/2022"], "no single order of day and month"),
    ],
)
def test_a_column_on_two_scales_is_refused(cells, cause):
    with pytest.raises(FactorizeError, match=cause):
        read_variable(cells_of(cells))


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([1, 2, 3, 4, 5, -999], "-999"),
        ([1, 2, 3, 4, 5, 9], "9"),
        ([0, 1, 98, 99], "98 and 99"),
        ([18, 45, 70, -1], "-1"),
        (["2021-03-01", "2022-04-05", "9999-12-31"], "9999-12-31"),
        ([*range(1, 10)], None),
        ([-1, 0, 1, 2], None),
        ([-2, -1, 0, 40], None),
        ([20, 85, 99], None),
    ],
)
def test_a_code_for_a_gap_is_told_from_a_value(values, code):
    variable = read_variable(cells := cells_of([*map(str, values)], copies=2))
    if code is None:
        return refuse_codes(variable, cells)
    with pytest.raises(FactorizeError, match=f"has {code} in"):
        refuse_codes(variable, cells)


def level(row):
    return 1 + min(max(round(row["stars"]), 0), 5)


@pytest.mark.parametrize(
    ("make", "cause", "which", "clean"),
    [
        (lambda at, row: level(row) if at % 9 else -999, "-999 in 45", 0, lambda at, row: level(row) if at % 9 else ""),
        (lambda at, row: level(row) if at % 9 else 99, "99 in 45", 1, lambda at, row: level(row) if at % 9 else 99),
        (lambda at, row: level(row) if at % 20 else "7 +", "'7 +'", 0, lambda at, row: level(row) if at % 20 else ""),
        (lambda _, row: f"{level(row)}.625", "'3.625'", 0, lambda _, row: level(row) + 0.625),
        (lambda _, row: f"{level(row)}.625", "'3.625'", 1, lambda _, row: 1000 * level(row) + 625),
        (lambda _, row: f"0{level(row)}/09/2022", "/09/2022'", 0, lambda _, row: f"2022-09-0{level(row)}"),
        (lambda _, row: f"0{level(row)}/09/2022", "/09/2022'", 1, lambda _, row: f"2022-0{level(row)}-09"),
    ],
)
def test_the_flag_that_a_refusal_names_settles_it(copy, cli, tmp_path, make, cause, which, clean):
    asked = "relate", copy, tiny.write_reviews(tmp_path / "t.csv", changed(y=make)), "--target", "y", "--layer", 0
    refusal = " ".join(cli(*asked).err.split())
    assert re.sub(r"\d\.625", "3.625", refusal).count(cause)
    flag = shlex.split(re.findall(r"--[\w-]+ (?:'.*?'|[\w-]+)", refusal)[which])
    found, expected = cli(*asked, *flag, "--json").json, copy.relate(changed(y=clean), "y", layers=0, kind="number")
    assert (found["rows"], found["score"]) == (expected.rows, pytest.approx(expected.score))


def test_real_numbers_are_never_unclear_and_dates_are_shown_as_dates(copy):
    assert copy.relate(changed(y=lambda _, row: level(row) + 0.625), "y", layers=0).findings
    found = copy.relate(changed(y=lambda _, row: pd.Timestamp(2022, 3, level(row))), "y")
    assert found.findings[0].interval[0] < 2 < found.findings[0].interval[1] and found.unit == "date"
    assert found.findings[0].examples[0].outcome.startswith("2022-03-0") and "y is a date" in found._repr_html_()


def test_a_class_named_na_is_kept_when_the_user_names_it_or_asks_for_classes(copy):
    rows = changed(y=lambda at, row: "NA" if "money" in row["text"] else ["Europe", "Asia"][at % 2])
    assert 'If it names a class, add `kind="classes"`' in copy.relate(rows, "y", layers=0).notes[0]
    assert copy.relate(rows, "y", layers=0, kind="classes").classes == ["Asia", "Europe", "NA"]
    named = copy.relate(rows, "y", positive="NA")
    assert named.rows == 400 and named.findings[0].words[0] == "money"


def test_each_sheet_has_its_own_answer(copy, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for year, rows in (("2023", ROWS[:200]), ("2024", ROWS[200:])):
            pd.DataFrame(rows).to_excel(book, sheet_name=year, index=False)
    found = [copy.relate(tmp_path / "a.xlsx", "stars", sheet=year, layers=0) for year in ("2023", "2024")]
    assert figures(found[0]) != figures(found[1])
    assert [kept.title for kept in copy.answers()] == [
        f"What goes with stars in a.xlsx, sheet {y}" for y in (2023, 2024)
    ]
