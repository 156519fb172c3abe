"""JSON Lines, and one JSON array of objects."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from velocheck_tabular import limits
from velocheck_tabular.errors import BadRow, FileError, quoted
from velocheck_tabular.grid import Grid, RawRow
from velocheck_tabular.headers import bare
from velocheck_tabular.source import Source, open_source
from velocheck_tabular.spelling import Spelling
from velocheck_tabular.text import blocks, lines

_decode_json = msgspec.json.Decoder(float_hook=Decimal).decode
_LENIENT = json.JSONDecoder(parse_float=Decimal)
"""Python writes a missing number as NaN, which is not JSON."""
_NEXT_VALUE = re.compile(r"[^\s\ufeff]")
_NESTED = frozenset({dict, list})
_DEEPEST, _FURTHEST = 20, 250


class Json(Grid):
    """Nested values are columns such as `card.id` and `items.0.sku`. The file is `whole` if it is not JSON Lines."""

    verbatim = True

    def __init__(self, source: Source, expected: Collection[str], whole: bool) -> None:
        self._source = source
        self._steps = {bare(name[: dot.end()]) for name in expected for dot in re.finditer(r"\.[0-9]+(?=\.|$)", name)}
        # Measuring each cell takes time, so it is done only if the file's text has room for a long one.
        self._may_have_long_cells = whole
        self._documents = read_documents(source) if whole else None
        self._member = self._member_with_rows({bare(name) for name in expected})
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

    def _member_with_rows(self, expected: set[str]) -> str | None:
        """A page from an API has its rows in one member, such as `data`, where more of the expected names are."""
        first = next((value for _, value in self._values()), None)
        if not isinstance(first, dict):
            return None
        rows = {name: each[0] for name, each in first.items() if isinstance(each, list) and each[:1]}
        candidates = {None: first} | {name: row for name, row in rows.items() if isinstance(row, dict)}
        member = max(candidates, key=lambda name: len(expected & set(map(bare, self._flatten(candidates[name])))))
        if member:
            self._source.notes.setdefault(f"the rows are those under {quoted(member)}")
        return member

    def _values(self) -> Iterator[tuple[int, object]]:
        if self._documents is None:
            return _json_lines(self._source, lambda: setattr(self, "_may_have_long_cells", True))
        return _elements(self._documents)

    def _records(self) -> Iterator[tuple[int, dict[str, object]] | BadRow]:
        for line, value in self._values():
            rows = value.get(self._member) if self._member and isinstance(value, dict) else None
            for record in rows if isinstance(rows, list) else (value,):
                if isinstance(record, dict):
                    yield line, record if _NESTED.isdisjoint(map(type, record.values())) else self._flatten(record)
                else:
                    detail = f": {record}" if isinstance(record, Exception) else ""
                    yield BadRow(self._source.name, line, f"is not a JSON object{detail}")

    def _flatten(self, record: dict[str, object], prefix: str = "", depth: int = 0) -> dict[str, object]:
        """An array is one value. Its first element, and any that an expected name leads to, are also columns."""
        flat: dict[str, object] = {}
        for key, value in record.items():
            name = prefix + key
            # A key that is too long stays whole, to be refused, or it would be copied for each value under it.
            if type(value) not in _NESTED or depth == _DEEPEST or len(name) > limits.MAX_JSON_KEY_CHARACTERS:
                flat[name] = value
                continue
            if isinstance(value, list):
                flat[name], places = value, range(min(len(value), _FURTHEST if self._steps else 1))
                value = {str(at): value[at] for at in places if not at or bare(f"{name}.{at}") in self._steps}
            flat.update(self._flatten(value, f"{name}.", depth + 1))  # type: ignore[arg-type]
        return flat


def read_objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of JSON Lines or of an array, as they are, each with its line or its place."""
    with open_source(path, Spelling()) as source:
        first = next((text.strip() for text in lines(source) if text.strip()), "{}")
        if not first.startswith(("{", "[")):
            raise FileError(f"{source.name}: is neither JSON Lines nor a JSON array")
        is_lines = first.startswith("{") and first.endswith("}")
        for line, value in _json_lines(source) if is_lines else _elements(read_documents(source)):
            if not isinstance(value, dict):
                raise BadRow(source.name, line, f"is not a JSON object{f': {value}' * isinstance(value, Exception)}")
            yield line, value


def _elements(documents: list[Any]) -> Iterator[tuple[int, object]]:
    return enumerate((row for each in documents for row in (each if isinstance(each, list) else [each])), 1)


def _json_lines(source: Source, saw_long: Callable[[], object] = lambda: None) -> Iterator[tuple[int, object]]:
    """A line that cannot be parsed gives its error."""
    for line, text in enumerate(lines(source), 1):
        if len(text) > limits.MAX_CELL_CHARACTERS:
            saw_long()
        try:
            yield line, _parse_json(text)
        except (ValueError, ArithmeticError, RecursionError) as error:
            if text.strip() and not text.lstrip().startswith(("```", "#", "//")):
                yield line, error


def read_documents(source: Source) -> list[Any]:
    """The JSON values of a file that is parsed at once. There are several if files were joined."""
    pieces, size, values = [], 0, 0
    for text in blocks(source):
        pieces.append(text)
        size += len(text)
        # A parsed value takes far more memory than its text, and each one follows one of these marks.
        values += sum(map(text.count, ",[{"))
        if size > limits.MAX_JSON_ARRAY_CHARACTERS:
            raise _too_large(source, limits.mebibytes(limits.MAX_JSON_ARRAY_CHARACTERS))
        if values > limits.MAX_JSON_ARRAY_VALUES:
            raise _too_large(source, f"{limits.MAX_JSON_ARRAY_VALUES:,} values")
    whole = "".join(pieces)
    pieces.clear()
    try:
        with suppress(msgspec.DecodeError):
            return [_decode_json(whole)]
        documents, at = [], 0
        while start := _NEXT_VALUE.search(whole, at):
            document, at = _LENIENT.raw_decode(whole, start.start())
            documents.append(document)
        return documents
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise FileError(f"{source.name}: is not valid JSON: {error}") from None


def _too_large(source: Source, limit: str) -> FileError:
    return FileError(f"{source.name}: is one JSON array of over {limit}; make JSON Lines with jq -c '.[]'")


def _parse_json(text: str) -> Any:
    try:
        return _decode_json(text)
    except msgspec.DecodeError as error:
        if "NaN" not in text:
            raise ValueError(error) from None
    return _LENIENT.decode(text)
