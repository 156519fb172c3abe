"""The tables and lists that a rule set names."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from velocheck_tabular.errors import BadCell, BadRow, FileError, quoted
from velocheck_tabular.formats import PARQUET, ZIP, open_grid
from velocheck_tabular.limits import LONG_CELL, MAX_CELL_CHARACTERS, MAX_LOOKUP_ROWS
from velocheck_tabular.parquet import Parquet
from velocheck_tabular.separators import Rows, find_separator
from velocheck_tabular.sheet import Column, Sheet
from velocheck_tabular.source import Source
from velocheck_tabular.spelling import Spelling, says_total
from velocheck_tabular.text import lines
from velocheck_tabular.values import Type, Value
from velocheck_tabular.words import TextReader
from velocheck_tabular.workbooks import open_workbook

_find_csv_mark = re.compile('[\t;,"]').search


def read_table(path: Path, key: str, columns: Mapping[str, Type]) -> dict[str, tuple[Value, ...]]:
    """Each row's values in the order of `columns` (name to type), by the text of its key."""
    wanted = [Column(key, "string", required=True), *(Column(*column, repetitive=True) for column in columns.items())]
    table: dict[str, tuple[Value, ...]] = {}
    # Most rows of a large table are alike, so equal ones share a tuple to save memory.
    shared: dict[tuple[Value, ...], tuple[Value, ...]] = {}
    source = Source(str(path), path, Spelling(), held=True)
    sheet = Sheet(source.name, open_grid(source, [key, *columns]), source.spelling)
    for row in sheet.rows(wanted):
        if isinstance(row, BadRow):
            raise row
        line, cells = row
        if line > MAX_LOOKUP_ROWS:
            raise _too_many_rows(source, line)
        values = tuple(cells[1:])
        if table.setdefault(str(cells[0]), shared.setdefault(values, values)) != values:
            cause = f"{key}: {quoted(cells[0])} stands further up too, with other values; keep one of the rows"
            raise BadRow(sheet.name, line, cause)
    if len(table) > 2 and says_total(next(reversed(table))) and _last_adds_up(list(table.values())):
        table.popitem()
    return table


def _last_adds_up(rows: Sequence[tuple[Value, ...]]) -> bool:
    """Tells a row of totals from a merchant called Total."""
    return any(
        total and total == sum(cell for cell in cells if isinstance(cell, int | Decimal))
        for *cells, total in zip(*rows, strict=True)
    )


def read_list(path: Path) -> frozenset[str]:
    """One entry a line, with no header. Blank lines are passed over, as are comments, which begin with `# `."""
    source = Source(str(path), path, Spelling(), held=True)
    read = TextReader(lambda: (cell for _, cells in _lines(source) for cell in cells), verbatim=False).read
    entries = set()
    for line, cells in _lines(source):
        if line > MAX_LOOKUP_ROWS:
            raise _too_many_rows(source, line)
        filled = [cell for cell in cells if cell is not None and str(cell).strip()]
        if len(filled) > 1:
            raise BadRow(source.name, line, f"has {len(filled)} values, and a list has one entry a line")
        try:
            if filled and (entry := read(filled[0])):
                entries.add(entry)
        except BadCell as error:
            raise BadRow(source.name, line, f"{quoted(filled[0])} {error}") from None
    return frozenset(entries)


def _too_many_rows(source: Source, line: int) -> FileError:
    return FileError(f"{source.name}:{line}: is over the limit of {MAX_LOOKUP_ROWS:,} lines for a table or a list")


def _lines(source: Source) -> Iterator[tuple[int, Sequence[object]]]:
    if source.magic == ZIP:
        with open_workbook(source) as sheets:
            for rows in sheets.values():
                yield from enumerate(rows, 1)
    elif source.magic == PARQUET:
        grid = Parquet(source)
        yield from (row for row in grid.rows(range(len(grid.columns))) if not isinstance(row, BadRow))
    else:
        delimited = {".csv", ".tsv"} & {suffix.lower() for suffix in source.path.suffixes}
        for line, text in enumerate(map(str.strip, lines(source)), 1):
            if text == "#" or text.startswith("# "):
                yield line, []
            elif len(text) > MAX_CELL_CHARACTERS:
                raise FileError(f"{source.name}:{line}: {LONG_CELL}; a list has one entry a line")
            else:
                yield line, _split(text) if delimited and _find_csv_mark(text) else [text]


def _split(text: str) -> Sequence[str]:
    """A list has no header to show its separator, so each line speaks for itself. A bar is part of an entry."""
    separator = find_separator([text], [mark for mark in "\t;," if mark in text] or ",", _is_split)
    return next(csv.reader([text], delimiter=separator))


def _is_split(rows: Rows) -> tuple[bool]:
    return (len(rows[0]) > 1,)
