"""JSON Lines, and one JSON array of objects."""

import json
from collections.abc import Collection, Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from velocheck_tabular import limits
from velocheck_tabular.errors import BadRow, FileError
from velocheck_tabular.grid import Grid, RawRow
from velocheck_tabular.source import Source
from velocheck_tabular.text import blocks, lines

_decode_json = msgspec.json.Decoder(float_hook=Decimal).decode


class Json(Grid):
    """Nested values are columns such as `card.id`."""

    verbatim = True

    def __init__(self, source: Source, array: bool) -> None:
        self._source = source
        # Measuring each cell takes time, so it is done only if the file's text has room for a long one.
        self._may_have_long_cells = False
        self._array = self._read_array() if array else None
        names: dict[str, object] = {}
        for record in self._records():
            if not isinstance(record, BadRow):
                known = len(names)
                names.update(record[1])
                if len(names) > known:
                    self._check_new_names(record[0], names, known)
        if not names:
            raise FileError(f"{source.name}: is not JSON Lines, which has one whole object on each line")
        self.columns = list(names)

    def rows(self, needed: Collection[int]) -> Iterator[RawRow | BadRow]:
        names = self.columns[: max(needed, default=0) + 1]
        for record in self._records():
            if isinstance(record, BadRow):
                yield record
                continue
            cells = list(map(record[1].get, names))
            if self._may_have_long_cells:
                limits.check_cells(self._source.name, record[0], map(cells.__getitem__, needed))
            yield record[0], cells

    def _check_new_names(self, line: int, names: dict[str, object], known: int) -> None:
        place = f"{self._source.name}:{line}"
        limits.check_columns(place, len(names))
        if max(map(len, islice(reversed(names), len(names) - known))) > limits.MAX_JSON_KEY_CHARACTERS:
            raise FileError(f"{place}: a key is over the limit of {limits.MAX_JSON_KEY_CHARACTERS:,} characters")

    def _records(self) -> Iterator[tuple[int, dict[str, object]] | BadRow]:
        for line, record in enumerate(self._array, 1) if self._array is not None else self._lines():
            if isinstance(record, dict):
                yield line, _flatten(record) if dict in map(type, record.values()) else record
            else:
                detail = f": {record}" if isinstance(record, Exception) else ""
                yield BadRow(self._source.name, line, f"is not a JSON object{detail}")

    def _lines(self) -> Iterator[tuple[int, object]]:
        for line, text in enumerate(lines(self._source), 1):
            if len(text) > limits.MAX_CELL_CHARACTERS:
                self._may_have_long_cells = True
            try:
                yield line, _parse_json(text)
            except (ValueError, ArithmeticError, RecursionError) as error:
                if text.strip() and not text.lstrip().startswith(("```", "#", "//")):
                    yield line, error

    def _read_array(self) -> list[object]:
        pieces, size, values = [], 0, 0
        for text in blocks(self._source):
            pieces.append(text)
            size += len(text)
            # A parsed value takes far more memory than its text, and each one follows one of these marks.
            values += sum(map(text.count, ",[{"))
            if size > limits.MAX_JSON_ARRAY_CHARACTERS:
                raise self._too_large(limits.mebibytes(limits.MAX_JSON_ARRAY_CHARACTERS))
            if values > limits.MAX_JSON_ARRAY_VALUES:
                raise self._too_large(f"{limits.MAX_JSON_ARRAY_VALUES:,} values")
        whole = "".join(pieces)
        pieces.clear()
        step = limits.MAX_CELL_CHARACTERS // 2
        has_gap = any(whole.find('"', start, start + step) < 0 for start in range(0, len(whole) - step, step))
        self._may_have_long_cells = has_gap or '\\"' in whole
        try:
            return list(_parse_json(whole))
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise FileError(f"{self._source.name}: is not valid JSON: {error}") from None

    def _too_large(self, limit: str) -> FileError:
        return FileError(f"{self._source.name}: is one JSON array of over {limit}; make JSON Lines with jq -c '.[]'")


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
        # A key that is too long stays whole, to be refused, or it would be copied for each value under it.
        if isinstance(value, dict) and prefix.count(".") < 8 and len(prefix + key) <= limits.MAX_JSON_KEY_CHARACTERS:
            flat.update(_flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat
