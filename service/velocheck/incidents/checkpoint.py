"""The stored form of a scan. It has positions and flags, and no id or value, so no erasure needs to reach it."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from operator import attrgetter, sub

import msgspec

from velocheck.incidents.cases import Case, Figures
from velocheck.incidents.held import Held, Row
from velocheck.incidents.layout import Cell, Dimension, Layout
from velocheck.incidents.segments import Test
from velocheck_rules import Value

Fetch = Callable[[list[int]], Iterable[tuple[int, str, Mapping[str, Value]]]]
"""Gives the position, the id and the values of the payments at some positions, less those that are gone."""
Fetched = tuple[str | None, tuple[Cell, ...]]
_AT_ONCE = 1_000
_NUMBERS = ("position", "at_ms", "serial", "flags", "marks", "incident")


class StoredCase(msgspec.Struct):
    """Each test is its dimension, with the numbers of its bands or else the positions of its witnesses."""

    figures: Figures
    tests: list[tuple[Dimension, list[int]]]
    tail: list[int]


class Checkpoint(msgspec.Struct):
    """`columns` have the rows' numbers, each as its rise from the row before. The last `fresh` are not yet judged."""

    now_ms: int
    serial: int
    columns: list[list[int]]
    fresh: int
    reported: list[int]
    tiers: list[int]
    floor: int
    cards: bytes
    card_count: int
    amounts: dict[int, tuple[int, float]]
    looked: dict[int, int]
    cases: list[StoredCase]
    case_count: int

    def encode(self) -> bytes:
        return zlib.compress(msgspec.msgpack.encode(self), 1)

    @classmethod
    def decode(cls, stored: bytes) -> "Checkpoint":
        try:
            return msgspec.msgpack.decode(zlib.decompress(stored), type=cls)
        except (zlib.error, msgspec.DecodeError) as error:
            raise ValueError(f"the scan's checkpoint cannot be read: {error}") from None

    def rows(self, payments: Mapping[int, Fetched], gone: Fetched) -> list[Row]:
        numbers = zip(*map(accumulate, self.columns), strict=True)
        return [
            Row(at, at_ms, serial, flags, marks, incident, *payments.get(at, gone))
            for at, at_ms, serial, flags, marks, incident in numbers
        ]

    def fetched(self, layout: Layout, fetch: Fetch) -> dict[int, Fetched]:
        """The id and the cells of each payment that this points to."""
        wanted = set(accumulate(self.columns[0]))
        wanted.update(at for case in self.cases for each, some in case.tests if each.kind != "band" for at in some)
        positions = sorted(wanted)
        found: dict[int, Fetched] = {}
        for start in range(0, len(positions), _AT_ONCE):
            payments = list(fetch(positions[start : start + _AT_ONCE]))
            columns = {name: [values.get(name) for _, _, values in payments] for name in layout.names}
            for (at, id_, _), cells in zip(payments, layout.all_cells(columns, len(payments)), strict=True):
                found[at] = id_, cells
        return found


def columns_of(rows: Sequence[Row]) -> list[list[int]]:
    columns = (list(map(attrgetter(name), rows)) for name in _NUMBERS)
    return [list(map(sub, column, [0, *column])) for column in columns]


def stored_case(layout: Layout, case: Case) -> StoredCase:
    tests = []
    for at, cells in case.segment:
        dimension = layout.dimensions[at]
        if dimension.kind == "band":
            tests.append((dimension, [cell for cell in cells if isinstance(cell, int)]))
        else:
            tests.append((dimension, [case.witnesses[at, cell] for cell in cells]))
    return StoredCase(case.figures, tests, [row.position for row in case.tail])


def restored_case(held: Held, stored: StoredCase, cells_at: Callable[[int], tuple[Cell, ...]]) -> Case:
    """It has no segment if a field of it is no longer declared, or a value of it has been erased."""
    case = Case(stored.figures, tail=held.all_at(stored.tail))
    for dimension, numbers in stored.tests:
        if dimension not in held.layout.dimensions:
            return Case(stored.figures)
        at = held.layout.dimensions.index(dimension)
        cells: tuple[Cell, ...] = tuple(numbers)
        if dimension.kind != "band":
            cells = tuple(cells_at(position)[at] for position in numbers)
            case.witnesses.update(((at, cell), position) for cell, position in zip(cells, numbers, strict=True))
        if None in cells:
            return Case(stored.figures)
        case.segment += (Test(at, cells),)
    return case
