"""The tables and lists that a rule set names."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path

from velocheck_tabular.errors import BadCell, BadRow, FileError, quoted
from velocheck_tabular.formats import PARQUET, ZIP, open_grid
from velocheck_tabular.json_records import read_documents
from velocheck_tabular.limits import LONG_CELL, MAX_CELL_CHARACTERS, MAX_LOOKUP_ROWS
from velocheck_tabular.parquet import Parquet
from velocheck_tabular.separators import Rows, find_separator
from velocheck_tabular.sheet import Column, Sheet
from velocheck_tabular.source import Source
from velocheck_tabular.spelling import Spelling, says_total
from velocheck_tabular.text import blocks, lines
from velocheck_tabular.values import Type, Value
from velocheck_tabular.words import TextReader
from velocheck_tabular.workbooks import open_workbook

_find_csv_mark = re.compile('[\t;,"]').search
_opens_json_array = re.compile(r'\s*\[\s*(?:["{\]]|[0-9]+\s*,|[0-9]+\s*\]\s*\Z)').match
_before_note = re.compile("[;#]").split


class LookupFile:
    """`notes` gathers what a user should be told about how it was read."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self._source = Source(str(path), path, Spelling(encoding=encoding), held=True)
        self.name, self.path, self.notes = str(path), path, self._source.notes

    def rows(self, keys: Sequence[str], columns: Mapping[str, Type]) -> Iterator[tuple[int, list[Value]]]:
        """Each row's line, and its `keys` and `columns` (name to type). Only the first key is required."""
        wanted = [Column(key, "string", required=not at) for at, key in enumerate(keys)]
        wanted += [Column(*column, repetitive=True) for column in columns.items()]
        row = None
        for row in Sheet(self._source, open_grid(self._source, [*keys, *columns])).rows(wanted):
            if isinstance(row, BadRow):
                raise row
            if row[0] > MAX_LOOKUP_ROWS:
                raise _too_many_rows(self._source, row[0])
            yield row
        if row is None:
            self.notes.setdefault("the table has no rows, so all that is looked up in it is null")

    def table(self, key: str, columns: Mapping[str, Type]) -> dict[str, tuple[Value, ...]]:
        """Each row's values in the order of `columns`, by the text of its key."""
        table: dict[str, tuple[Value, ...]] = {}
        # Most rows of a large table are alike, so equal ones share a tuple to save memory.
        shared: dict[tuple[Value, ...], tuple[Value, ...]] = {}
        for line, cells in self.rows([key], columns):
            values = tuple(cells[1:])
            if table.setdefault(str(cells[0]), shared.setdefault(values, values)) != values:
                cause = f"{key}: {quoted(cells[0])} stands further up too, with other values; keep one of the rows"
                raise BadRow(self.name, line, cause)
        if len(table) > 2 and says_total(next(reversed(table))) and _last_adds_up(list(table.values())):
            table.popitem()
        return table

    def entries(self, noted: bool = False) -> Iterator[tuple[int, str]]:
        """Each entry with its line: one a line with no header, or a JSON array.

        Blank lines are passed over, as are comments, which begin with `# `. If `noted`, so is all after a `;` or `#`.
        """
        source, entry = self._source, None
        note = partial(
            self.notes.setdefault, "entries begin with an apostrophe, which is kept; remove any that is stray"
        )
        read = TextReader(lambda: (cell for _, cells in _lines(source, noted) for cell in cells), False, note).read
        for line, cells in _lines(source, noted):
            if line > MAX_LOOKUP_ROWS:
                raise _too_many_rows(source, line)
            filled = [cell for cell in cells if cell is not None and str(cell).strip()]
            if len(filled) > 1:
                raise BadRow(source.name, line, f"has {len(filled)} values, and a list has one entry a line")
            try:
                if filled and (text := read(filled[0])):
                    yield line, (entry := text)
            except BadCell as error:
                raise BadRow(source.name, line, f"{quoted(filled[0])} {error}") from None
        if entry is None:
            self.notes.setdefault("the list has no entries")


def read_table(path: Path, key: str, columns: Mapping[str, Type]) -> dict[str, tuple[Value, ...]]:
    return LookupFile(path).table(key, columns)


def read_list(path: Path) -> frozenset[str]:
    return frozenset(entry for _, entry in LookupFile(path).entries())


def _last_adds_up(rows: Sequence[tuple[Value, ...]]) -> bool:
    """Tells a row of totals from a merchant called Total."""
    return any(
        total and total == sum(cell for cell in cells if isinstance(cell, int | Decimal))
        for *cells, total in zip(*rows, strict=True)
    )


def _too_many_rows(source: Source, line: int) -> FileError:
    return FileError(f"{source.name}:{line}: is over the limit of {MAX_LOOKUP_ROWS:,} lines for a table or a list")


def _lines(source: Source, noted: bool) -> Iterator[tuple[int, Sequence[object]]]:
    if source.magic == ZIP:
        with open_workbook(source) as sheets:
            for rows in sheets.values():
                yield from enumerate(rows, 1)
    elif source.magic == PARQUET:
        grid = Parquet(source)
        yield from (row for row in grid.rows(range(len(grid.columns))) if not isinstance(row, BadRow))
    elif _opens_json_array(next(blocks(source), "")):
        arrays = (each if isinstance(each, list) else [each] for each in read_documents(source))
        for number, entry in enumerate((entry for array in arrays for entry in array), 1):
            yield number, _before_note(entry, 1)[:1] if noted and isinstance(entry, str) else [entry]
    else:
        delimited = {".csv", ".tsv"} & {suffix.lower() for suffix in source.path.suffixes}
        for line, text in enumerate(map(str.strip, lines(source)), 1):
            if noted and ("#" in text or ";" in text):
                text = _before_note(text, 1)[0]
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
