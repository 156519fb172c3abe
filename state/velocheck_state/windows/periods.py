"""Tumbling periods of a local wall clock.

A period is an unbroken run of instants whose local time rounds down to the same start. So the day on which clocks go
back has 25 hours, the repeated hour is one period of `1h`, and each pass through it has its own periods of `30m`.
"""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from velocheck_state.constants import DAY_MS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONDAY_MS = 4 * DAY_MS
_MILLISECOND = timedelta(milliseconds=1)


def _start_of_month(year: int, month: int) -> int:
    return (date(year + month // 13, (month - 1) % 12 + 1, 1) - _EPOCH.date()).days * DAY_MS


class Periods:
    """`period` is "1mo", "1w" (from Monday), or anything else for `length_ms`, which divides a day."""

    def __init__(self, period: str, length_ms: int, timezone: str) -> None:
        self._period, self._length, self._zone = period, length_ms, ZoneInfo(timezone)
        self._latest = (0, -1)
        self._earlier = (0, self._latest, self._latest)

    def bounds(self, t: int) -> tuple[int, int]:
        """The first and last millisecond of the period that holds `t`."""
        if not self._latest[0] <= t <= self._latest[1]:
            self._latest = self._edge(t, -1), self._edge(t, 1)
        return self._latest

    def earlier(self, count: int, t: int) -> tuple[int, int]:
        """The bounds of the period that is `count` before the one that holds `t`."""
        present = bounds = self.bounds(t)
        if self._earlier[:2] != (count, present):
            for _ in range(count):
                bounds = self._edge(bounds[0] - 1, -1), bounds[0] - 1
            self._earlier = count, present, bounds
        return self._earlier[2]

    def _offset(self, t: int) -> int:
        offset = (_EPOCH + t * _MILLISECOND).astimezone(self._zone).utcoffset()
        return offset // _MILLISECOND if offset else 0

    def _on_the_wall(self, t: int) -> tuple[int, int]:
        """The bounds of `t`'s period in local time."""
        local = t + self._offset(t)
        if self._period == "1mo":
            day = _EPOCH + local * _MILLISECOND
            return _start_of_month(day.year, day.month), _start_of_month(day.year, day.month + 1) - 1
        start = local - (local - _MONDAY_MS) % self._length
        return start, start + self._length - 1

    def _edge(self, t: int, direction: int) -> int:
        wall = self._on_the_wall(t)
        while True:
            offset = self._offset(t)
            edge = wall[direction > 0] - offset
            if self._offset(edge) != offset:  # The clock changes on the way: stop just short of the change.
                while abs(edge - t) > 1:
                    middle = (t + edge) // 2
                    t, edge = (middle, edge) if self._offset(middle) == offset else (t, middle)
                edge = t
            if self._on_the_wall(edge + direction) != wall:
                return edge
            t = edge + direction
