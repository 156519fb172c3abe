"""Tables and lists read the same in every form that people save them in."""

import gzip
from datetime import datetime
from decimal import Decimal

import openpyxl
import pytest

from velocheck_tabular import FileError, read_list, read_table

CLEAN = "bin,bank_name,rate\n0742,Café,1.25\n9,b,2\n"
TABLE = {"0742": ("Café", Decimal("1.25")), "9": ("b", 2)}
LINES = '{"bin": "0742", "bank_name": "Café", "rate": 1.25}\n{"bin": 9, "bank_name": "b", "rate": "2"}\n'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "banks.csv"


def read(path, data=None):
    if data is not None:
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return read_table(path, "bin", {"bank_name": "string", "rate": "number"})


FORMS = {
    **{name: CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "decimal-comma": CLEAN.replace(",", ";").replace(".", ","),
    "old-mac": CLEAN.replace("\n", "\r"),
    "blank-rows": CLEAN.replace("\n", "\n,,\n  \n"),
    "title": "Rates, by bank, for March, final\nrate,daily\n\n" + CLEAN,
    "separator-line": "sep=;\n" + CLEAN.replace(",", ";"),
    "header-words": CLEAN.replace("bin,bank_name,rate", "BIN , Bank Name,Rate (USD)"),
    "trailing-separator": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,,3.25\n",
    "two-files-joined": CLEAN + CLEAN,
    "code-fence": f"```csv\n{CLEAN}```\n",
    "notes": 'bin,note,bank_name,rate\n0742,"a, b, c\nd, e",Café,1.25\n9,"a,\n\nb\nc",b,2\n',
    "json-lines": LINES,
    "json-comment": "// Exported in March\n" + LINES,
    "json-from-python": LINES.replace("}", ', "note": NaN}'),
    "json-array": "[" + LINES.replace("\n", ",", 1) + "]",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(path, form):
    assert read(path, FORMS[form]) == TABLE


FAULTS = {
    "empty": ("", "is empty"),
    "no-column": (CLEAN.replace("rate", "price"), "no column 'rate'. Its columns are 'bin', 'bank_name', 'price'"),
    "two-columns": ("bin,bank_name,rate,rate\n1,a,2,3\n", "columns 3 and 4"),
    "conflict": (CLEAN + "9,c,2\n", "banks.csv:4: bin: '9' stands further up"),
    "no-key": (CLEAN + ",c,2\n", "banks.csv:4: bin: has no value"),
    "long-row": (CLEAN + "1,c,2,50\n", "banks.csv:4: the header has 3 columns and this row has 4"),
    "short-row": (CLEAN + "1,c", "banks.csv:4: the header has 3 columns and this row has 2"),
    "after-a-line-break": (CLEAN + '1,"c\nd",2\n2,e,x\n', "banks.csv:6: rate: 'x'"),
    "open-quote": (CLEAN + '1,"c,2\n2,d,3\n', "banks.csv:4: a quote is not closed"),
    "stray-quotes": (CLEAN + '1,"c,2\n3,TV 55",4\n', "banks.csv:4: a quote opens here and closes on line 5"),
    "stray-quotes-unread": ('bin,bank_name,rate,note\n1,a,2,"x\n2,b,3,y\n3,c,4,55"\n', "closes on line 4"),
    "escape-codes": (CLEAN + "1,c,\x1b[2J\n", "'\\x1b[2J'"),
    "cut-gzip": (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    "cyrillic": (CLEAN.replace("Café", "Банк").encode("cp1251"), "banks.csv:2: the file is neither"),
    "two-encodings": (CLEAN.encode() + "1,é,2\n".encode("cp1252"), "save it as UTF-8"),
    "bad-json": (LINES + '{"bin": \n', "banks.csv:3: is not a JSON object"),
    "zip": (b"PK\x03\x04junk", "not a whole .xlsx"),
    "xls": (b"\xd0\xcf\x11\xe0junk", "save it as .xlsx"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_table_is_refused_with_its_place_and_cause(path, fault):
    data, message = FAULTS[fault]
    with pytest.raises(FileError) as error:
        read(path, data)
    assert message in str(error.value)


def test_a_key_called_total_is_kept(path):
    assert read(path, CLEAN + "Total,,7\n")["Total"] == (None, 7)


def test_a_missing_file_is_named(path):
    with pytest.raises(FileError, match=r"banks\.csv: cannot be read: No such file"):
        read(path)


def test_an_accent_far_down_still_decides_the_encoding(path):
    text = CLEAN.replace("Café", "a") + "9,b,2\n" * 2000 + "1,Café,3\n"
    assert read(path, text.encode("cp1252"))["1"] == ("Café", 3)


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(path):
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first", "of", "all"])
    sheet = book.create_sheet("Data")
    for row in (["Rates"], [], ["BIN", "Bank name", "Rate", "Seen"], [742, "Café", 1.25], [9, "b", 2]):
        sheet.append(row)
    sheet["A4"].number_format = "0000"
    sheet["D4"] = datetime(1970, 1, 2, 0, 0, 1)
    book.save(path)
    assert read(path) == TABLE
    assert read_table(path, "bin", {"seen": "time"}) == {"0742": (86_401_000,), "9": (None,)}
    sheet["A5"] = 2703186189652090
    book.save(path)
    with pytest.raises(FileError, match=r"banks\.csv:5.*lost its last digits"):
        read(path)


def test_parquet_keeps_its_digits(path):
    pa = pytest.importorskip("pyarrow", reason="needs the parquet extra")
    from pyarrow.parquet import write_table

    columns = {"bin": [2**62 + 1], "bank_name": ["a"], "rate": pa.array([0.1], pa.float32())}
    write_table(pa.table(columns | {"seen": pa.array([1_500_000_001], pa.timestamp("ns"))}), path)
    assert read(path) == {str(2**62 + 1): ("a", Decimal("0.1"))}
    assert read_table(path, "bank_name", {"seen": "time"}) == {"a": (1500,)}


def test_a_list_has_one_entry_a_line(tmp_path):
    path = tmp_path / "list.txt"
    path.write_bytes("# a comment\r\n0742\r\n\r\n  Café, Lisbon \r\n#7\r\n".encode("utf-16"))
    assert read_list(path) == {"0742", "Café, Lisbon", "#7"}
    path.write_text("")
    assert read_list(path) == set()


def test_a_list_saved_from_a_spreadsheet_is_unquoted_and_checked(path):
    path.write_text('"a, b",\nc,\n')
    assert read_list(path) == {"a, b", "c"}
    for text, cause in (("a\nb,c\n", "has 2 values"), ("a\n2.29E+15\n", "lost its last digits")):
        path.write_text(text)
        with pytest.raises(FileError, match=rf"banks\.csv:2.*{cause}"):
            read_list(path)
