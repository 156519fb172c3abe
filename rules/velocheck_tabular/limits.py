"""How large each part of a file may be. A small packed file can unpack to any size, so every reader applies these."""

from collections.abc import Iterable

from velocheck_tabular.errors import FileError

MAX_LINE_CHARACTERS = 1 << 20
MAX_CELL_CHARACTERS = 1 << 17
"""The default limit of Python's `csv` module, which therefore applies it for us."""
MAX_COLUMNS = 1 << 14
MAX_SHEET_ROWS = 1 << 20
"""A spreadsheet has this many rows and `MAX_COLUMNS` columns, so that whatever one saves is within both."""
MAX_BLANK_CHARACTERS = 1 << 22

MAX_JSON_KEY_CHARACTERS = 1 << 10
MAX_JSON_ARRAY_CHARACTERS = 64 << 20
MAX_JSON_ARRAY_VALUES = 10_000_000

MAX_XLSX_SHEET_BYTES = 2 << 30
MAX_XLSX_ROW_BYTES = 8 << 20
MAX_XLSX_STRINGS_BYTES = 256 << 20
MAX_XLSX_STRINGS = 5_000_000
MAX_XLSX_OTHER_PART_BYTES = 32 << 20

MAX_PARQUET_COLUMN_BYTES = 64 << 20
MAX_PARQUET_BYTES_A_ROW = 256
"""One column of a row group may unpack to `MAX_PARQUET_COLUMN_BYTES`, and to this much more for each row."""

MAX_LOOKUP_ROWS = 10_000_000
MAX_LOOKUP_BYTES = 512 << 20
"""Tables and lists are held in memory. Transaction files are streamed, and may have any length."""

LONG_CELL = f"a value is over the limit of {MAX_CELL_CHARACTERS:,} characters"


def mebibytes(size: int) -> str:
    return f"{size >> 20:,} MiB"


def check_cells(file: str, line: int, cells: Iterable[object]) -> None:
    for cell in cells:
        if isinstance(cell, str) and len(cell) > MAX_CELL_CHARACTERS:
            raise FileError(f"{file}:{line}: {LONG_CELL}; shorten it")


def check_columns(place: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise FileError(f"{place}: is over the limit of {MAX_COLUMNS:,} columns; keep only those that are needed")
