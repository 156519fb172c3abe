"""Lookups by what holds a key: lists of networks, and tables of ranges. Each is one binary search, or a few."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from velocheck_rules.language.addresses import parse_address, parse_network
from velocheck_rules.values import Value
from velocheck_tabular import BadRow, quoted

MAX_DIGITS = 19
_NONE = -1

Range = tuple[int, int, int]
"""The lowest key, the highest, and the row."""


class _Segments:
    """The number line, cut wherever the narrowest range that covers it changes. Of two as narrow, the first wins."""

    def __init__(self, ranges: list[Range]) -> None:
        ranges.sort(reverse=True)
        starts, rows = [0], array("i", [_NONE])
        covering: list[tuple[int, int, int]] = []
        while ranges or covering:
            at = min(ranges[-1][0] if ranges else 1 << 129, covering[0][2] + 1 if covering else 1 << 129)
            while ranges and ranges[-1][0] == at:
                low, high, row = ranges.pop()
                heappush(covering, (high - low, row, high))
            while covering and covering[0][2] < at:
                heappop(covering)
            if (row := covering[0][1] if covering else _NONE) != rows[-1]:
                starts.append(at)
                rows.append(row)
        # The garbage collector walks neither an array nor, after its first look, a tuple of numbers.
        self.starts: Sequence[int] = array("Q", starts) if starts[-1] < 1 << 64 else tuple(starts)
        self.rows = rows

    def row_of(self, number: int) -> int:
        return self.rows[bisect_right(self.starts, number) - 1]


class Networks:
    def __init__(self, file: str, entries: Iterable[tuple[int, str]]) -> None:
        """Takes each entry with its line."""
        by_bits: dict[int, list[Range]] = {32: [], 128: []}
        for line, entry in entries:
            network = parse_network(entry)
            if network is None:
                cause = "is not an address or a network such as 198.51.100.0/24; put ; or # before a note"
                raise BadRow(file, line, f"{quoted(entry)} {cause}")
            by_bits[network[0]].append((network[1], network[2], 0))
        self.size = sum(map(len, by_bits.values()))
        self._segments = {bits: _Segments(ranges) for bits, ranges in by_bits.items()}

    def get(self, key: str, /) -> bool | None:
        """Whether a network holds this address. Null if it is no address."""
        address = parse_address(key)
        return address and self._segments[address[0]].row_of(address[1]) != _NONE


class Ranges:
    """Bounds are all digits, as those of BINs are, or all addresses."""

    def __init__(self, file: str, rows: Iterable[tuple[int, list[Value]]]) -> None:
        """Takes each row's line, with its lowest key, its highest (None if the same) and its values."""
        self.values: list[tuple[Value, ...]] = []
        self._of_addresses: bool | None = None
        by_size: dict[int, dict[tuple[int, int], int]] = defaultdict(dict)
        shared: dict[tuple[Value, ...], tuple[Value, ...]] = {}
        for line, (first, last, *cells) in rows:
            size, low, high = self._bounds(file, line, str(first), str(last or first))
            values, row = tuple(cells), by_size[size].setdefault((low, high), len(self.values))
            if row == len(self.values):
                self.values.append(shared.setdefault(values, values))
            elif self.values[row] != values:
                raise BadRow(file, line, "this range stands further up too, with other values; keep one of the rows")
        self._segments = {
            size: _Segments([(*bounds, row) for bounds, row in by_size[size].items()])
            for size in sorted(by_size, reverse=True)
        }

    def row_of(self, key: str) -> int:
        if self._of_addresses:
            address = parse_address(key)
            return self._segments[address[0]].row_of(address[1]) if address and address[0] in self._segments else _NONE
        for size, segments in self._segments.items():
            start = key[:size]
            if len(start) == size and start.isascii() and start.isdigit():
                row = segments.row_of(int(start))
                if row != _NONE:
                    return row
        return _NONE

    def _bounds(self, file: str, line: int, first: str, last: str) -> tuple[int, int, int]:
        """Their digits or their bits, and their values."""
        is_address = not first.isdigit()
        if self._of_addresses is None:
            self._of_addresses = is_address
        low, high = (parse_address(bound) if is_address else _digits(bound) for bound in (first, last))
        if low is None or high is None or is_address != self._of_addresses:
            cause = f"the bounds of a table are all addresses, or all up to {MAX_DIGITS} digits"
        elif low[0] != high[0]:
            cause = "one is IPv4 and one IPv6" if is_address else "they differ in length; was a leading zero lost?"
        elif low > high:
            cause = "the first is above the second"
        else:
            return *low, high[1]
        raise BadRow(file, line, f"{quoted(first)} to {quoted(last)} is no range: {cause}")


class RangeColumn(NamedTuple):
    ranges: Ranges
    at: int

    def get(self, key: str, /) -> Value:
        row = self.ranges.row_of(key)
        return None if row == _NONE else self.ranges.values[row][self.at]


def _digits(text: str) -> tuple[int, int] | None:
    return (len(text), int(text)) if text.isascii() and text.isdigit() and len(text) <= MAX_DIGITS else None
