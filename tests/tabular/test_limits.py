"""A small file that unpacks to something huge is refused, with its place and the limit, before it fills memory."""

import gzip
import io
import subprocess
import sys
import tracemalloc
import zipfile

import openpyxl
import pytest
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from velocheck_rules import RuleError, load

MIB = 1 << 20
SHEET = "xl/worksheets/sheet1.xml"
LIST = "lists: {data: {file: FILE}}\nrules: [{id: r, when: card_id in data, action: block}]\n"
TABLE = (
    "tables: {data: {file: FILE, key: k, columns: {v: string}}}\n"
    "rules: [{id: r, when: 'data[card_id].v is null', action: block}]\n"
)

pytestmark = pytest.mark.timeout(30)


def load_with(folder, rules, name, data):
    (folder / name).write_bytes(data)
    (folder / "r.yaml").write_text("version: 1\n" + rules.replace("FILE", name))
    return load(folder / "r.yaml")


def refusal(*arguments):
    with pytest.raises(RuleError) as error:
        load_with(*arguments)
    return str(error.value)


def refusal_within(mebibytes, *arguments):
    tracemalloc.start()
    try:
        message = refusal(*arguments)
        peak = tracemalloc.get_traced_memory()[1] // MIB
    finally:
        tracemalloc.stop()
    assert peak < mebibytes
    return message


def packed(start, filler, mebibytes, end=b""):
    return gzip.compress(start) + gzip.compress(filler * (MIB // len(filler))) * mebibytes + gzip.compress(end)


def workbook(rows=b"", strings=None, styles=b"", picture=b""):
    """A header and one row, with more XML put into the sheet, the shared strings or the styles."""
    book, saved, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    book.active.append(["k", "v"])
    book.active.append(["a", "b"])
    book.save(saved)
    with zipfile.ZipFile(saved) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    parts[SHEET] = parts[SHEET].replace(b"</sheetData>", rows + b"</sheetData>")
    parts["xl/styles.xml"] += styles
    parts["xl/media/photo.bmp"] = picture
    if strings is not None:
        parts["xl/sharedStrings.xml"] = b'<sst xmlns="%s">%s</sst>' % (SHEET_MAIN_NS.encode(), strings)
        entry = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
        parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(b"</Types>", entry.encode())
    with zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name, data in parts.items():
            new.writestr(name, data)
    return changed.getvalue()


def row(number, text=b"x", column=b"A"):
    return b'<row r="%d"><c r="%s%d" t="inlineStr"><is><t>%s</t></is></c></row>' % (number, column, number, text)


LONG_LINE = "the line is over the limit of 1,048,576 characters"
ENDLESS = {
    "csv": (TABLE, b"k,v\na,b\nc,", b"x", f"data.gz:3: {LONG_LINE}"),
    "csv-header": (TABLE, b"k,v,", b"x,", f"data.gz:1: {LONG_LINE}"),
    "csv-row-of-many-lines": (TABLE, b"k,v\na,b\n", b'"x\n",', "data.gz:3: the row is over the limit of 1,048,576"),
    "json-lines": (TABLE, b'{"k": "a", "v": "b"}\n{"k": "', b"x", f"data.gz:2: {LONG_LINE}"),
    "json-array": (TABLE, b'[{"k": "a", "v": "b"},', b"{},", "data.gz: is one JSON array of over 10,000,000 values"),
    "list": (LIST, b"a\n", b"x", f"data.gz:2: {LONG_LINE}"),
    "list-in-utf-16": (LIST, "a\n".encode("utf-16"), "\u0a0a".encode("utf-16-le"), f"data.gz:2: {LONG_LINE}"),
    "blank-lines": (LIST, b"a\n", b" " * 99 + b"\n", "blank lines here is over the limit of 4,194,304 characters"),
}


@pytest.mark.parametrize("form", ENDLESS)
def test_endless_text_is_refused_in_little_memory(tmp_path, form):
    rules, start, filler, message = ENDLESS[form]
    assert message in refusal_within(40, tmp_path, rules, "data.gz", packed(start, filler, 60))


def test_a_backtest_refuses_an_endless_line_even_when_skipping_bad_rows(tmp_path):
    path = tmp_path / "payments.csv.gz"
    path.write_bytes(packed(b"id,timestamp,card_id,merchant_id,amount\na,2026-03-13 10:00:00,c,m,1\n", b"x", 60))
    command = [sys.executable, "-m", "velocheck", "backtest", path, "--skip-bad-rows"]
    run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (run.returncode, f"payments.csv.gz:3: {LONG_LINE}" in run.stderr) == (1, True)


CELLS = {
    "csv": (TABLE, lambda cell: b"k,v\na,b\nc,%s\n" % cell, 3),
    "json-lines": (TABLE, lambda cell: b'{"k": "a", "v": "b"}\n{"k": "c", "v": "%s"}\n' % cell, 2),
    "json-array": (TABLE, lambda cell: b'[{"k": "a", "v": "b"}, {"k": "c", "v": "%s"}]' % cell, 2),
    "list": (LIST, lambda cell: b"a\n%s\n" % cell, 2),
    "xlsx": (TABLE, lambda cell: workbook(row(3, cell)), 3),
    "parquet": (TABLE, lambda cell: parquet(k=["a", "c"], v=["b", cell.decode()]), 2),
}


def parquet(**columns):
    pyarrow = pytest.importorskip("pyarrow", reason="needs the parquet extra")
    from pyarrow.parquet import write_table

    file = io.BytesIO()
    write_table(pyarrow.table(columns), file, compression="zstd", store_schema=False)
    return file.getvalue()


@pytest.mark.parametrize("form", CELLS)
def test_a_cell_past_its_limit_is_named(tmp_path, form):
    rules, write, line = CELLS[form]
    message = refusal(tmp_path, rules, "data", write(b"x" * 131_073))
    assert f"data:{line}: a value is over the limit of 131,072 characters" in message


NAMES = [b"c%d" % n for n in range(16_383)]
TOO_LARGE = {
    "csv-columns": (lambda: b"k,v," + b",".join(NAMES), "data:1: is over the limit of 16,384 columns"),
    "json-columns": (
        lambda: b'{"k": 1, "v": 1}\n{"%s": 1}' % b'": 1, "'.join(NAMES),
        "data:2: is over the limit of 16,384 columns",
    ),
    "json-key": (
        lambda: b'{"k": 1, "v": 1, "%s": {"%s": 1}}' % (b"x" * 20_000, b'": 1, "'.join(NAMES[:5000])),
        "data:1: a key is over the limit of 1,024 characters",
    ),
    "xlsx-columns": (lambda: workbook(row(3, column=b"ZZZ")), "data:3: is over the limit of 16,384 columns"),
    "xlsx-row-number": (lambda: workbook(row(2_000_000_000)), "'Sheet' is over the limit of 1,048,576 rows"),
    "xlsx-cell": (lambda: workbook(row(3, b"x" * 20 * MIB)), f"'{SHEET}' has a row or a string over the limit of 8"),
    "xlsx-string": (
        lambda: workbook(strings=b"<si><t>%s</t></si>" % (b"x" * 20 * MIB)),
        "'xl/sharedStrings.xml' has a row or a string over the limit of 8 MiB",
    ),
    "xlsx-strings": (lambda: workbook(strings=b"<si/>" * 5_100_000), "is over the limit of 5,000,000 strings"),
    "xlsx-styles": (lambda: workbook(styles=b" " * 33 * MIB), "'xl/styles.xml' unpacks to over the limit of 32 MiB"),
    "parquet-column": (
        lambda: parquet(k=["a"], v=["x" * 65 * MIB]),
        "data: column 'v' of row group 1 unpacks to over the limit of 64 MiB",
    ),
}


@pytest.mark.parametrize("form", TOO_LARGE)
def test_a_part_past_its_limit_is_named(tmp_path, form):
    write, message = TOO_LARGE[form]
    assert message in refusal(tmp_path, TABLE, "data", write())


def test_a_long_parquet_value_is_not_unpacked_for_every_row_that_repeats_it(tmp_path):
    pyarrow = pytest.importorskip("pyarrow", reason="needs the parquet extra")
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 400, ["x" * MIB])
    data = parquet(k=["a"] * 400, v=repeated)
    assert "data:1: a value is over the limit" in refusal_within(80, tmp_path, TABLE, "data", data)


@pytest.mark.slow
def test_a_list_has_a_limit_on_its_unpacked_size(tmp_path):
    data = packed(b"", b"# " + b"x" * 100_000 + b"\n", 540)
    assert "data.gz: unpacks to over the limit of 512 MiB" in refusal(tmp_path, LIST, "data.gz", data)


def test_a_workbook_with_shared_strings_and_a_large_picture_is_read(tmp_path):
    shared = b'<row r="1048576"><c r="A1048576" t="s"><v>0</v></c></row>'
    data = workbook(shared, strings=b"<si><t>a</t></si>", picture=bytes(33 * MIB))
    assert "data:1048576: k: 'a' stands further up too" in refusal(tmp_path, TABLE, "data", data)
