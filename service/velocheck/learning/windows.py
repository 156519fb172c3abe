"""Sliding windows over columns, to screen hundreds of features quickly. Reported figures come only from the engine.

A payment's **place** is its key's code and then its index, as one number. In a sorted array of places, each key's
payments lie together and in order, so any window is two binary searches.
"""

import numpy as np

from velocheck.learning.payments import MISSING, Floats, Ints, Payments

_SCALE = 10_000


class Windows:
    """Those of one key, for the payments at `rows`. A window is `length` milliseconds that end `delay` before each."""

    def __init__(self, payments: Payments, key: str, rows: Ints) -> None:
        self._payments, self._rows, self._times = payments, rows, payments.times
        codes, count = payments.texts[key].codes, len(payments.times)
        self._bases = codes.astype(np.int64) * (count + 1)
        self._places = np.sort(self._bases + np.arange(count))
        self._own = self._bases[rows] + rows
        self._null = np.where(codes[rows] == MISSING, np.nan, 0.0)
        # A running total of whole numbers may overflow, and the difference of two is still exact.
        scaled = np.rint(payments.values["amount"] * _SCALE).astype(np.int64)
        self._totals = np.concatenate([[0], np.cumsum(scaled[self._places % (count + 1)])])

    def count(self, length: int, delay: int = 0, current: bool = True) -> Floats:
        start, end = self._span(length, delay, current)
        return self._or_null(end - start)

    def total(self, length: int, delay: int = 0, current: bool = True) -> Floats:
        start, end = self._span(length, delay, current)
        return self._or_null(self._totals[end] - self._totals[start]) / _SCALE

    def average(self, length: int, delay: int = 0, current: bool = True) -> Floats:
        return ratio(self.total(length, delay, current), self.count(length, delay, current))

    def reported(self, what: str, length: int, delay: int = 0) -> Floats:
        """How many are known, by the time of each payment, to be "fraud" or "declined"."""
        known = self._payments.known[what]
        events = np.flatnonzero(known < len(known))
        times = self._times[events] + delay
        enter = np.maximum(known[events], np.searchsorted(self._times, times))
        return self._open(events, enter, np.searchsorted(self._times, times + length))

    def distinct(self, other: str, length: int) -> Floats:
        """A payment stands for its value until it leaves the window, or until the value's next payment comes."""
        values = self._payments.texts[other].codes
        events = np.flatnonzero(values != MISSING)
        events = events[np.lexsort((values[events], self._bases[events]))]
        leave = np.searchsorted(self._times, self._times[events] + length)
        repeats = (values[events[1:]] == values[events[:-1]]) & (self._bases[events[1:]] == self._bases[events[:-1]])
        leave[:-1] = np.where(repeats, np.minimum(leave[:-1], events[1:]), leave[:-1])
        return self._open(events, events, leave)

    def _span(self, length: int, delay: int, current: bool) -> tuple[Ints, Ints]:
        end_ms, bases = self._times[self._rows] - delay, self._own - self._rows
        start = np.searchsorted(self._times, end_ms - length, "right")
        end = np.searchsorted(self._times, end_ms, "right") if delay else self._rows + current
        return np.searchsorted(self._places, bases + start), np.searchsorted(self._places, bases + end)

    def _open(self, events: Ints, enter: Ints, leave: Ints) -> Floats:
        """How many of the events each payment sees, if each is seen from the index `enter` up to `leave`."""
        seen = enter < leave
        entered, left = (
            np.searchsorted(np.sort((self._bases[events] + at)[seen]), self._own, "right") for at in (enter, leave)
        )
        return self._or_null(entered - left)

    def _or_null(self, values: Ints) -> Floats:
        return np.asarray(values + self._null)


def ratio(above: Floats, below: Floats) -> Floats:
    """Null where the rules' division is."""
    return np.asarray(np.divide(above, below, out=np.full(len(above), np.nan), where=below != 0))
