"""The tables and lists that a rule set names."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from velocheck_tabular.errors import BadCell, BadRow, FileError, quoted
from velocheck_tabular.formats import Parquet
from velocheck_tabular.sheet import Column, open_sheet
from velocheck_tabular.source import Source
from velocheck_tabular.spelling import Spelling, says_total
from velocheck_tabular.values import Type, Value
from velocheck_tabular.words import TextReader
from velocheck_tabular.workbooks import open_workbook


def read_table(path: Path, key: str, columns: Mapping[str, Type]) -> dict[str, tuple[Value, ...]]:
    """Each row's values in the order of `columns` (name to type), by the text of its key."""
    wanted = [Column(key, "string", required=True), *(Column(*column, repetitive=True) for column in columns.items())]
    table: dict[str, tuple[Value, ...]] = {}
    shared: dict[tuple[Value, ...], tuple[Value, ...]] = {}  # Most rows of a large table are alike.
    with open_sheet(path, [key, *columns], Spelling()) as sheet:
        for row in sheet.rows(wanted):
            if isinstance(row, BadRow):
                raise row
            line, cells = row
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
    source = Source(str(path), path, Spelling())
    read = TextReader(lambda: (cell for _, cells in _lines(source) for cell in cells), verbatim=False).read
    entries = set()
    for line, cells in _lines(source):
        filled = [cell for cell in cells if cell is not None and str(cell).strip()]
        if len(filled) > 1:
            raise BadRow(source.name, line, f"has {len(filled)} values, and a list has one entry a line")
        try:
            if filled and (entry := read(filled[0])):
                entries.add(entry)
        except BadCell as error:
            raise BadRow(source.name, line, f"{quoted(filled[0])} {error}") from None
    return frozenset(entries)


def _lines(source: Source) -> Iterator[tuple[int, Sequence[object]]]:
    if source.head.startswith(b"PK\x03\x04"):
        with open_workbook(source) as sheets:
            for rows in sheets.values():
                yield from enumerate(rows, 1)
    elif source.head.startswith(b"PAR1"):
        grid = Parquet(source)
        yield from (row for row in grid.rows(range(len(grid.columns))) if not isinstance(row, BadRow))
    else:
        delimited = {".csv", ".tsv"} & {suffix.lower() for suffix in source.path.suffixes}
        with source.text() as file:
            for line, text in enumerate(map(str.strip, file), 1):
                if text != "#" and not text.startswith("# "):
                    yield line, _split(source.name, line, text) if delimited else [text]


def _split(name: str, line: int, text: str) -> Sequence[str]:
    separator = next((mark for mark in "\t;" if mark in text), ",")
    try:
        return next(csv.reader([text], delimiter=separator))
    except csv.Error as error:
        raise FileError(f"{name}:{line}: {error}") from None
