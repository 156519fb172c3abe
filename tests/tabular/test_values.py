"""Each way of spelling a number, a time or a text gives the right value, or an error that names the cause."""

import csv
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from velocheck_tabular import BadRow, Column, FileError, Spelling, open_sheet


@pytest.fixture
def read(tmp_path):
    def read(type_, *cells, separator=",", one_currency=False, **spelling):
        path = tmp_path / "in.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator).writerows([("n", "x"), *enumerate(cells)])
        with open_sheet(path, ["x"], Spelling(**spelling, from_flags=True)) as sheet:
            rows = list(sheet.rows([Column("x", type_, one_currency=one_currency)]))
        read.notes = list(sheet.notes)
        return [row if isinstance(row, BadRow) else row[1][0] for row in rows]

    return read


def millis(text):
    return round(datetime.fromisoformat(text + "Z").timestamp() * 1000)


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("1200.50", "1200.5"),
        ("$1,200.50", "1200.5"),
        ("1.200,50 €", "1200.5"),
        ("1\N{NARROW NO-BREAK SPACE}200,5", "1200.5"),
        ("CHF 1'200.50", "1200.5"),
        ("1,23,456.5", "123456.5"),
        ("1,234,567", "1234567"),
        ("1.234.567", "1234567"),
        ("0,123", "0.123"),
        ("1.085", "1.085"),
        ("$-99.00", "-99"),
        ("-R$ 99,10", "-99.1"),
        ("($3.50)", "-3.5"),
        ("3.50-", "-3.5"),
        ("\N{MINUS SIGN}3.5", "-3.5"),
        ("1.2005E+03", "1200.5"),
        (".5", "0.5"),
        ("\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH DIGIT TWO}", "12"),
        ("99999999999999.9999", "99999999999999.9999"),
    ],
)
def test_a_number_is_read_however_it_is_dressed(read, cell, number):
    assert read("number", cell) == [Decimal(number)]


@pytest.mark.parametrize(
    "cell", ["12k", "about 12", "12 CR", "5%", "1,2,3", "1.2.3", "--1", "inf", "1e14", "1e999", "#DIV/0!", "1_0", "1 2"]
)
def test_what_only_looks_like_a_number_is_a_bad_row(read, cell):
    [row] = read("number", cell)
    assert isinstance(row, BadRow)
    assert f"in.csv:2: x: '{cell}'" in str(row)


def test_a_later_row_settles_the_decimal_mark(read):
    assert read("number", "1.234", "7", "2,50") == [1234, 7, Decimal("2.5")]
    assert read("number", "1,234", "7", "2.50") == [1234, 7, Decimal("2.5")]
    assert read("number", "1.234", "2.50", separator=";") == [Decimal("1.234"), Decimal("2.5")]


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1.234", ";")])
def test_a_decimal_mark_that_nothing_settles_is_asked_for(read, cell, separator):
    with pytest.raises(FileError, match="--decimal-mark"):
        read("number", cell, "980", separator=separator)
    assert read("number", cell, separator=separator, decimal_mark=cell[1]) == [Decimal("1.234")]


@pytest.mark.parametrize("cells", [("2.50", "2,50"), ("2,50", "2.50")])
def test_two_decimal_marks_in_a_column_are_refused(read, cells):
    with pytest.raises(FileError, match=r"in\.csv:3.*decimal"):
        read("number", *cells)


def test_amounts_in_two_currencies_are_not_taken_for_one(read):
    with pytest.raises(FileError, match="another currency"):
        read("number", "$5", "¥500", one_currency=True)


@pytest.mark.parametrize(
    "cell",
    [
        "2026-03-13T14:05:00Z",
        "2026-03-13 15:05:00+01:00",
        "2026-03-13 14:05:00 UTC",
        "2026-03-13 09:05:00.000 -0500",
        "2026/3/13 14:05",
        "2026-3-13 14:05",
        "2026-03-13 14.05",
        "13.03.2026 14:05",
        "13/03/26 14:05",
        "3/13/2026 2:05 PM",
        "13-MAR-26 02.05.00 PM",
        "March 13th, 2026 at 2:05 p.m.",
        "Fri, 13 Mar 2026 14:05:00 GMT",
        "20260313140500",
        "20260313T140500Z",
        "1773410700",
        "1773410700.0",
        "1773410700000",
        "1773410700000000000",
    ],
)
def test_a_time_is_read_in_any_usual_form(read, cell):
    assert read("time", cell) == [millis("2026-03-13T14:05")]


def test_twelve_in_the_morning_is_midnight(read):
    assert read("time", "3/13/2026 12:05 AM") == [millis("2026-03-13T00:05")]


def test_a_later_row_settles_day_or_month_first(read):
    assert read("time", "8/3/2020", "13/3/2020")[0] == millis("2020-03-08T00:00")
    assert read("time", "8/3/2020", "3/13/2020")[0] == millis("2020-08-03T00:00")


def test_day_or_month_first_is_never_guessed(read):
    with pytest.raises(FileError, match="--time-format '%d/%m/%Y %H:%M' or --time-format '%m/%d/%Y %H:%M'"):
        read("time", "3/3/2020 6:18", "8/3/2020 6:18")
    assert read("time", "8/3/2020 6:18", time_format="%d/%m/%Y %H:%M") == [millis("2020-03-08T06:18")]
    with pytest.raises(FileError, match=r"in\.csv:3.*month first"):
        read("time", "13/3/2020", "3/14/2020")


def test_a_spreadsheets_count_of_days_is_not_taken_for_seconds(read):
    with pytest.raises(FileError, match="--time-format spreadsheet"):
        read("time", "46094.5")
    assert read("time", "46094.416666667", time_format="spreadsheet") == [millis("2026-03-13T10:00")]
    assert read("time", "46094", "0") == [46_094_000, 0]


@pytest.mark.parametrize("cell", ["2026-02-30", "2026-03-13 14:05 XYZ", "yesterday", "14:05", "13 Foo 2026"])
def test_what_is_no_time_is_a_bad_row(read, cell):
    assert isinstance(read("time", cell)[0], BadRow)


def test_the_timezone_applies_only_to_times_with_no_offset(read):
    cells = ("2026-07-01 12:00", "2026-07-01 12:00Z", "2026-10-25 01:30", "2026-03-29 01:30")
    local, explicit, repeated, skipped = read("time", *cells, timezone=ZoneInfo("Europe/Lisbon"))
    assert (local, explicit) == (millis("2026-07-01T11:00"), millis("2026-07-01T12:00"))
    assert repeated == millis("2026-10-25T00:30")
    assert "first of the two" in read.notes[0]
    assert "never happened" in str(skipped)


def test_text_stays_as_typed(read):
    cells = ["0742", "NA", "None", "4992346398065154184", "1e5", "10.0", "10.1", "a,b", "two\nlines"]
    assert read("string", *cells) == cells


def test_text_loses_only_what_saving_added(read):
    cells = ("  a ", "Cafe\N{COMBINING ACUTE ACCENT}", '="0742"', "NULL", "")
    assert read("string", *cells) == ["a", "Café", "0742", None, None]
    assert read("string", "91750.0", "", "5411.0") == ["91750", None, "5411"]


@pytest.mark.parametrize("cell", ["2.29E+15", "2,29E+15", "4E+18", "2.703186189652095e+15", "4992346398065154048.0"])
def test_a_rounded_card_number_is_refused(read, cell):
    with pytest.raises(FileError, match="lost its last digits"):
        read("string", cell)


def test_a_blank_is_neither_yes_nor_no(read):
    *values, bad = read("bool", "Yes", "0", "TRUE", "1.0", "", "maybe")
    assert values == [True, False, True, True, None]
    assert isinstance(bad, BadRow)
