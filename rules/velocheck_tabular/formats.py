"""Each file format as a grid: named columns, and rows of raw cells with their line numbers."""

import csv
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from velocheck_tabular.errors import BadRow, FileError
from velocheck_tabular.headers import SEARCHED_ROWS, find_header
from velocheck_tabular.source import Source
from velocheck_tabular.workbooks import open_workbook

RawRow = tuple[int, Sequence[object]]
MAX_JSON_ARRAY_BYTES = 64 << 20
_SAMPLE_CHARACTERS = 1 << 18
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook; save it as .xlsx or CSV",
    b"%PDF": "a PDF; export the data as CSV",
    b"BZh9": "packed with bzip2; unpack it, or use gzip",
    b"\xfd7zX": "packed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "packed with zstd; unpack it, or use gzip",
}
_decode_json = msgspec.json.Decoder(float_hook=Decimal).decode


class Grid:
    columns: list[str]
    separator = ""
    verbatim = False

    def rows(self, needed: Collection[int]) -> Iterator[RawRow | BadRow]:
        """The rows that are not blank. Only the cells at `needed` are sure to be filled in."""
        raise NotImplementedError


def open_grid(source: Source, expected: Collection[str]) -> Grid:
    """Goes by the content, since a file's name may say anything."""
    magic = source.head[:4]
    if magic in _UNREAD:
        raise FileError(f"{source.name}: is {_UNREAD[magic]}")
    if magic == b"PAR1":
        return Parquet(source)
    if magic == b"PK\x03\x04":
        return Workbook(source, expected)
    with source.text() as file:
        sample = file.read(_SAMPLE_CHARACTERS)
    if not sample.strip():
        raise FileError(f"{source.name}: is empty")
    if start := re.match(r'(?:\s*+(?:```|#|//).*+)*+\s*+(\[\s*)?\{\s*["}]', sample):
        return Json(source, array=bool(start[1]))
    return Delimited(source, sample, expected)


class Delimited(Grid):
    def __init__(self, source: Source, sample: str, expected: Collection[str]) -> None:
        self._source = source
        lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n|$)", sample)[:SEARCHED_ROWS]
        best = (-1, 0)
        for separator in ",;\t|":
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            rows, ends = [], []
            with suppress(csv.Error):
                for row in reader:
                    rows.append(row)
                    ends.append(reader.line_num)
            likeness, index = find_header(rows, expected)
            if rows and likeness > best:
                best, self.separator, self._header, self._header_end = likeness, separator, rows[index], ends[index]
        if best < (0, 1):
            raise FileError(f"{source.name}: has no header; put the column names in the first line")
        self.columns = [name.strip() for name in self._header]
        while not self.columns[-1]:
            self.columns.pop()

    def rows(self, needed: Collection[int]) -> Iterator[RawRow | BadRow]:
        name, width, header = self._source.name, len(self.columns), self._header
        with self._source.text() as file:
            lines = islice(file, self._header_end, None)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            first = line = self._header_end + 1
            while True:
                try:
                    for cells in reader:
                        following = first + reader.line_num
                        if following - line > 1 and self._swallows_rows(cells, needed):
                            raise FileError(
                                f"{name}:{line}: a quote opens here and closes on line {following - 1}, which makes "
                                'one value of these rows; remove the stray quotes, or write them as in "TV 55"""'
                            )
                        if len(cells) == width and cells[0].strip() and cells != header:
                            yield line, cells
                        elif cells != header and (text := "".join(cells).strip()) and text not in ("```", "\x1a"):
                            fits = len(cells) >= width and not "".join(cells[width:]).strip()
                            yield (line, cells) if fits else BadRow(name, line, self._misfit(cells))
                        line = following
                    return
                except csv.Error as error:
                    cause = f"a quote is not closed, or not doubled inside a value ({error})"
                    if first + reader.line_num > line + 1:
                        raise FileError(f"{name}:{line}: {cause}, and takes in the lines after it") from None
                    yield BadRow(name, line, cause)
                    line += 1

    def _swallows_rows(self, cells: Sequence[str], needed: Collection[int]) -> bool:
        """Whether each line of a row that spans several has the separators of a whole row.

        Free text, such as an address, can fit by chance. So a column that is not read needs three lines that are alike.
        """
        spanning = {n for n, cell in enumerate(cells) if "\n" in cell or "\r" in cell}
        text = self.separator.join(cell if n in spanning else "-" for n, cell in enumerate(cells))
        counts = [line.count(self.separator) for line in re.split(r"[\r\n]+", text) if line.strip()]
        if len(counts) < 2 or min(counts) < max(len(self.columns) - 1, 1):
            return False
        return not spanning.isdisjoint(needed) or (len(counts) > 2 and len(set(counts)) == 1)

    def _misfit(self, cells: Sequence[str]) -> str:
        cause = f"the header has {len(self.columns)} columns and this row has {len(cells)}"
        if len(cells) > len(self.columns):
            return f"{cause}; put quotes around a value that holds {self.separator!r}"
        return f"{cause}; complete the row or remove it"


class Json(Grid):
    """JSON Lines, or one array of objects. Nested values are columns such as `card.id`."""

    verbatim = True

    def __init__(self, source: Source, array: bool) -> None:
        self._source = source
        self._array = self._read_array() if array else None
        names: dict[str, object] = {}
        for record in self._records():
            if not isinstance(record, BadRow):
                names.update(record[1])
            if len(names) > 10_000:
                raise FileError(f"{source.name}: has over 10,000 different keys; keep only those that are needed")
        if not names:
            raise FileError(f"{source.name}: is not JSON Lines, which has one whole object on each line")
        self.columns = list(names)

    def rows(self, needed: Collection[int]) -> Iterator[RawRow | BadRow]:
        names = self.columns[: max(needed, default=0) + 1]
        for record in self._records():
            yield record if isinstance(record, BadRow) else (record[0], list(map(record[1].get, names)))

    def _records(self) -> Iterator[tuple[int, dict[str, object]] | BadRow]:
        for line, record in enumerate(self._array, 1) if self._array is not None else self._lines():
            if isinstance(record, dict):
                yield line, _flatten(record) if dict in map(type, record.values()) else record
            else:
                detail = f": {record}" if isinstance(record, Exception) else ""
                yield BadRow(self._source.name, line, f"is not a JSON object{detail}")

    def _lines(self) -> Iterator[tuple[int, object]]:
        with self._source.text() as file:
            for line, text in enumerate(file, 1):
                try:
                    yield line, _parse_json(text)
                except (ValueError, ArithmeticError, RecursionError) as error:
                    if text.strip() and not text.lstrip().startswith(("```", "#", "//")):
                        yield line, error

    def _read_array(self) -> list[object]:
        with self._source.text() as file:
            text = file.read(MAX_JSON_ARRAY_BYTES + 1)
        if len(text) > MAX_JSON_ARRAY_BYTES:
            raise FileError(f"{self._source.name}: is one JSON array of over 64 MiB; make JSON Lines with jq -c '.[]'")
        try:
            return list(_parse_json(text))
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise FileError(f"{self._source.name}: is not valid JSON: {error}") from None


def _parse_json(text: str) -> Any:
    try:
        return _decode_json(text)
    except msgspec.DecodeError as error:
        if "NaN" not in text:
            raise ValueError(error) from None
    return json.loads(text, parse_float=Decimal)  # Python writes a missing number as NaN, which is not JSON.


def _flatten(record: dict[str, object], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < 8:
            flat.update(_flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


class Parquet(Grid):
    verbatim = True

    def __init__(self, source: Source) -> None:
        try:
            import pyarrow.parquet
        except ImportError:
            raise FileError(f"{source.name}: reading Parquet needs: pip install 'velocheck[parquet]'") from None
        self._source = source
        with source.binary() as file:
            try:
                self.columns = pyarrow.parquet.read_schema(file).names
            except pyarrow.ArrowException as error:
                raise self._damaged(error) from None

    def rows(self, needed: Collection[int]) -> Iterator[RawRow | BadRow]:
        import pyarrow.parquet

        names, line = {self.columns[index] for index in needed}, 1
        with self._source.binary() as file:
            try:
                for batch in pyarrow.parquet.ParquetFile(file, pre_buffer=False).iter_batches(8192, columns=names):
                    blank = [None] * len(batch)
                    cells = [_cells(batch[name]) if name in names else blank for name in self.columns]
                    yield from enumerate(zip(*cells, strict=True), line)
                    line += len(batch)
            except (pyarrow.ArrowException, OverflowError) as error:
                raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> FileError:
        return FileError(f"{self._source.name}: cannot be read as Parquet ({error}); export it again")


def _cells(column: Any) -> Sequence[object]:
    import pyarrow

    if pyarrow.types.is_timestamp(column.type):  # Python's times stop at microseconds.
        column = column.cast(pyarrow.timestamp("ms", column.type.tz), safe=False)
    elif pyarrow.types.is_float32(column.type):  # By way of text, so that 0.1 does not become 0.10000000149.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    return list(column.to_pylist())


class Workbook(Grid):
    """The sheet of an xlsx file that has the expected columns."""

    def __init__(self, source: Source, expected: Collection[str]) -> None:
        self._source = source
        found = []
        with open_workbook(source) as sheets:
            for title, rows in sheets.items():
                top = [["" if cell is None else str(cell).strip() for cell in r] for r in islice(rows, SEARCHED_ROWS)]
                if any(map(any, top)):
                    likeness, index = find_header(top, expected)
                    found.append((likeness, title, index + 1, top[index]))
        if not found:
            raise FileError(f"{source.name}: is empty")
        best, self._title, self._header_line, self.columns = max(found, key=lambda sheet: sheet[0])
        rivals = [title for likeness, title, *_ in found if likeness[0] == best[0] > 0]
        if len(rivals) > 1:
            raise FileError(f"{source.name}: the sheets {rivals} all fit; save the one that is meant by itself")

    def rows(self, needed: Collection[int]) -> Iterator[RawRow | BadRow]:
        with open_workbook(self._source) as sheets:
            for line, cells in enumerate(sheets[self._title], 1):
                if line > self._header_line and any(cell is not None and str(cell).strip() for cell in cells):
                    yield line, cells + [None] * (len(self.columns) - len(cells))
