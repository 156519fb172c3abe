"""The files that a rule set names: tables, lists and models."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from velocheck_rules.data.models import Model, ModelError
from velocheck_rules.syntax.documents import Item, Report
from velocheck_rules.values import Type, Value
from velocheck_tabular import FileError, read_list, read_table

T = TypeVar("T")


@dataclass(eq=False)
class _Content(Generic[T]):
    value: T


_in_use: WeakValueDictionary[Hashable, _Content[Any]] = WeakValueDictionary()
"""Parsed files by digest, for as long as a rule set holds them: a reload parses only those that have changed."""


class DataFiles:
    """Each method reports a fault at `item`, which names the file, and then gives None.

    Tables and lists become dicts of plain values, which the garbage collector does not track. It would walk every
    entry of a set, or of a dict of tuples.
    """

    def __init__(self, base: Path, report: Report) -> None:
        self.paths: list[Path] = []
        self.digests: dict[str, str] = {}
        self._base = base
        self._report = report
        self._held: list[_Content[Any]] = []

    def table(self, item: Item, key: str, columns: dict[str, Type]) -> dict[str, dict[str, Value]] | None:
        """Each column's cells by key."""

        def by_column(path: Path) -> dict[str, dict[str, Value]]:
            rows = read_table(path, key, columns)
            return {
                name: dict(zip(rows, map(itemgetter(i), rows.values()), strict=True)) for i, name in enumerate(columns)
            }

        return self._read(item, ("table", key, *columns.items()), by_column)

    def entries(self, item: Item) -> dict[str, Value] | None:
        return self._read(item, "list", lambda path: dict.fromkeys(iter(read_list(path))))

    def model(self, item: Item, inputs: int) -> Model | None:
        return self._read(item, ("model", inputs), lambda path: Model(path.read_bytes(), inputs))

    def _read(self, item: Item, purpose: Hashable, parse: Callable[[Path], T]) -> T | None:
        if "\0" in item.text:
            self._report.error(item, "a file name cannot hold a NUL character")
            return None
        path = self._base / item.text
        self.paths.append(path.absolute())
        try:
            if not path.is_file():
                self._report.error(item, f"there is no file {path}; paths are relative to the rule file")
                return None
            digest = self.digests[item.text] = _digest(path)
            identity = (purpose, digest, *path.suffixes)
            content: _Content[T] | None = _in_use.get(identity)
            if content is None:
                content = _Content(parse(path))
                if _digest(path) != digest:
                    self._report.error(item, f"{path} changed while it was being read")
                    return None
                _in_use[identity] = content
        except OSError as error:
            self._report.error(item, f"cannot read {path}: {error.strerror}")
        except (FileError, ModelError) as error:
            self._report.error(item, str(error))
        else:
            self._held.append(content)
            return content.value
        return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
