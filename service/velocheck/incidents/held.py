"""The payments that the scan holds: all of the latest, and a sample of earlier ones that thins with their age."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from itertools import filterfalse
from operator import itemgetter

import msgspec

from velocheck.incidents.layout import CARD, Cell, Layout

DECLINED = 1
NEW = 2
SMALL = 4
HIT = 8
SIGNS = (DECLINED, NEW, SMALL, HIT)
BLOCKED = 16
_MOST_MARKED = 600
"""A tick with more rows that show a sign marks a sample of them. Declines, which come one by one, are all marked."""

LATEST = 32_000
"""At least this many of the latest payments are all held."""
_STEP = 8_000
_TIER = 4_000
_TIERS = 6
"""Each tier keeps an eighth of what leaves the one before, so the last reaches back a billion payments."""
_PRIME = 16_777_213
_GOLDEN = 10_368_888
_SILVER = 6_949_349
"""Multiples of these two ratios pick rows evenly, even where traffic repeats in a fixed order."""


class Row(msgspec.Struct, gc=False, eq=False):
    """A held payment. `serial` counts the payments before it, and `incident` is 0 while it is ordinary.

    `marks` are the signs among its `flags` by which it can be found.
    """

    position: int
    at_ms: int
    serial: int
    flags: int
    marks: int
    incident: int
    id: str | None
    cells: tuple[Cell, ...]


Key = tuple[int, Cell]
"""A dimension, and a place along it."""


class Index:
    """The positions of some rows, in order, by their cells in some dimensions.

    Most cells occur once. Those are kept apart from `by_dimension`, which spares a list for each.
    """

    def __init__(self, dimensions: Sequence[int]) -> None:
        self.by_dimension: dict[int, dict[Cell, list[int]]] = {dimension: {} for dimension in dimensions}
        self._once: dict[int, dict[Cell, int]] = {dimension: {} for dimension in dimensions}

    def positions(self, key: Key) -> list[int]:
        dimension, cell = key
        once = self._once[dimension]
        return [once[cell]] if cell in once else self.by_dimension[dimension].get(cell, [])

    def add(self, rows: Sequence[Row]) -> None:
        # So few rows stay in the processor's cache while each of their dimensions is read.
        for start in range(0, len(rows), 200):
            part = rows[start : start + 200]
            for dimension, by_cell in self.by_dimension.items():
                once = self._once[dimension]
                for row in part:
                    if (cell := row.cells[dimension]) is None:
                        continue
                    position = row.position
                    if (positions := by_cell.get(cell)) is None:
                        if once.setdefault(cell, position) != position:
                            by_cell[cell] = sorted((once.pop(cell), position))
                    elif positions[-1] < position:
                        positions.append(position)
                    else:
                        insort(positions, position)

    def remove(self, rows: Sequence[Row]) -> None:
        """Each of the rows must have been added."""
        if not rows:
            return
        gone = {row.position for row in rows}
        start = min(gone)
        end = max(gone) + 1
        all_cells = [row.cells for row in rows]
        for dimension, by_cell in self.by_dimension.items():
            once = self._once[dimension]
            for cell in set(map(itemgetter(dimension), all_cells)):
                if once.pop(cell, None) is None and (positions := by_cell.get(cell)):
                    part = slice(bisect_left(positions, start), bisect_left(positions, end))
                    positions[part] = filterfalse(gone.__contains__, positions[part])
                    if not positions:
                        del by_cell[cell]


class Held:
    """`rows` are in order, and `tiers` says how many of the first ones each tier has, the thinnest last.

    `marked` has the ordinary rows that show each sign. `paid` and `blocked` have every row by its keys, for jumps.
    No surge begins at or before the position `floor`, where the last payment that is only history stands.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.rows: list[Row] = []
        self.positions: list[int] = []
        self.tiers = [0] * _TIERS
        self.floor = -1
        self.by_id: dict[str | None, Row] = {}
        cut = [at for at in range(len(layout.dimensions)) if at != CARD]
        self.marked = {sign: Index(cut) for sign in SIGNS}
        self.paid = Index(layout.keys)
        self.blocked = Index(layout.keys)

    def extend(self, rows: Sequence[Row]) -> None:
        """`by_id` has them already, since their status may come before their tick is over."""
        self.rows += rows
        self.positions += [row.position for row in rows]
        for index, part in self._indexed(rows):
            index.add(part)

    def rank(self, position: int) -> int:
        """How many rows come before a position."""
        return bisect_left(self.positions, position)

    def at(self, position: int) -> Row | None:
        rank = self.rank(position)
        return self.rows[rank] if self.positions[rank : rank + 1] == [position] else None

    def all_at(self, positions: Sequence[int]) -> list[Row]:
        """Each must be held."""
        return [self.rows[bisect_left(self.positions, position)] for position in positions]

    def first_since(self, at_ms: int) -> int:
        """The rank from which every payment is held, is no mere history, and is no older than this."""
        start = max(sum(self.tiers), self.rank(self.floor + 1))
        return bisect_left(self.rows, at_ms, start, key=lambda row: row.at_ms)

    def flip_declined(self, row: Row) -> None:
        row.flags ^= DECLINED
        row.marks ^= DECLINED
        if not row.incident:
            (self.marked[DECLINED].add if row.flags & DECLINED else self.marked[DECLINED].remove)([row])

    def assign(self, rows: Sequence[Row], incident: int) -> None:
        """Gives ordinary rows to an incident, or with 0 makes an incident's rows ordinary."""
        for row in rows:
            row.incident = incident
        for sign, index in self.marked.items():
            (index.remove if incident else index.add)([row for row in rows if row.marks & sign])

    def rewrite(self, row: Row, cells: tuple[Cell, ...]) -> None:
        for index, part in self._indexed([row]):
            index.remove(part)
        row.cells = cells
        for index, part in self._indexed([row]):
            index.add(part)

    def thin(self) -> bool:
        """Lets go of rows if there are too many, and says whether it did. An incident's rows join no tier."""
        end = sum(self.tiers)
        leaving = len(self.rows) - end - LATEST
        if leaving < _STEP:
            return False
        gone: list[Row] = []
        for tier in range(_TIERS):
            kept: list[Row] = []
            bar = _PRIME >> 3 * (tier + 1)
            for row in self.rows[end : end + leaving]:
                (kept if row.position * _GOLDEN % _PRIME < bar and not row.incident else gone).append(row)
            self.rows[end : end + leaving] = kept
            end -= self.tiers[tier]
            leaving = max(0, self.tiers[tier] + len(kept) - _TIER)
            self.tiers[tier] += len(kept) - leaving
        gone += self.rows[:leaving]
        del self.rows[:leaving]
        sampled = sum(self.tiers)
        self.positions[: len(self.positions) - LATEST] = [row.position for row in self.rows[:sampled]]
        for row in gone:
            if self.by_id.get(row.id) is row:
                del self.by_id[row.id]
        for index, part in self._indexed(gone):
            index.remove(part)
        return True

    def _indexed(self, rows: Sequence[Row]) -> list[tuple[Index, Sequence[Row]]]:
        parts = [(self.paid, rows)]
        if marked := [row for row in rows if row.marks]:
            parts.append((self.blocked, [row for row in marked if row.marks & BLOCKED]))
            for sign, index in self.marked.items():
                parts.append((index, [row for row in marked if row.marks & sign and not row.incident]))
        return parts


def flags_of(is_hit: bool, is_blocked: bool, status: str | None) -> int:
    """Those that a payment brings with it. The decline of one that was blocked is our own doing, and so is no sign."""
    return (HIT if is_hit else 0) | (BLOCKED if is_blocked else DECLINED if status == "declined" else 0)


def mark(fresh: Sequence[Row]) -> None:
    for row in fresh:
        row.marks = row.flags
    for sign in (NEW, SMALL, HIT) if len(fresh) > _MOST_MARKED else ():
        rows = [row for row in fresh if row.flags & sign]
        bar = _MOST_MARKED * _PRIME // max(1, len(rows))
        for row in rows:
            if row.position * _SILVER % _PRIME >= bar:
                row.marks ^= sign
