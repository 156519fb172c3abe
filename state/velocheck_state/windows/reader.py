"""Compiles the Python that turns one plan's readings (reply.py) into values.

It finishes what straight code has read by itself, and calls on reply.py for what the general code has.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from velocheck_state.lists import is_listed, note_in
from velocheck_state.values import Value, unscale
from velocheck_state.windows.aggregates import mean
from velocheck_state.windows.model import History
from velocheck_state.windows.reply import IN_TAIL, READ, SlidingWindow, read_sliding
from velocheck_state.windows.request import Request
from velocheck_state.windows.source import Source
from velocheck_state.windows.visits import Visit


class Results(msgspec.Struct, gc=False):
    features: list[Value]
    listed: list[Value]
    late: bool


class Written(NamedTuple):
    """The places in a request of the key that a history is written under, and of the event's value."""

    key_at: int
    value_at: int


class Reader:
    """`lists` has each managed list's place in a request, and whether it is a table.

    `copies` are (to, from) for features that equal another.
    """

    def __init__(
        self,
        visits: Sequence[Visit],
        written: Mapping[History, Written],
        lists: Sequence[tuple[int, bool]],
        features: int,
        copies: Sequence[tuple[int, int]],
        reorder_ms: int,
    ) -> None:
        self._written = written
        self._reorder_ms = reorder_ms
        self._names: dict[str, Any] = {
            **{"Results": Results, "read_sliding": read_sliding, "is_listed": is_listed, "note_in": note_in},
            **{"unscale": unscale, "mean": mean},
            **{f"read_{agg}": read for agg, read in READ.items()},
        }
        self.source = python = Source()
        with python.block("def read(readings, request, t):"):
            python.add(f"results = [None] * {features}", "late = False")
            for index, visit in enumerate(visits, 1):
                with python.block(f"if r := readings[{index}]:"):
                    self._visit(visit)
            python.add(*(f"results[{at}] = results[{original}]" for at, original in copies))
            with python.block("listed = [", "]"):
                python.add(*(_listed(index, *each) for index, each in enumerate(lists, len(visits) + 1)))
            python.add("return Results(results, listed, late)")
        self.read: Callable[[Sequence[Any], Request, int], Results] = python.function("read", self._names)

    def _visit(self, visit: Visit) -> None:
        python = self.source
        with python.block("if r[0]:"):
            python.add("late = True")
        for history in sorted(visit.sliding, key=visit.sliding_at):
            item = f"r[{visit.sliding_at(history)}]"
            windows = visit.sliding_windows(history)
            with python.block(f"if {item} == {IN_TAIL}:"):
                self._from_tail(windows)
            name = f"windows_{len(self._names)}"
            self._names[name] = windows
            with python.block("else:"):
                current = self._current(visit, history)
                python.add(f"read_sliding({name}, {item}, {current}, t, {self._reorder_ms}, results)")
        for query in visit.before + visit.after:
            item = f"r[{visit.query_at(query)}]"
            agg = query.feature.agg
            python.add(f"results[{query.result_at}] = {item if agg == 'count' else f'read_{agg}({item})'}")

    def _from_tail(self, windows: Sequence[SlidingWindow]) -> None:
        python = self.source
        last_sum: SlidingWindow | None = None
        for window in windows:
            count, total, values = (f"r[{at}]" for at in window.tail)
            if window.count_at is not None:
                python.add(f"results[{window.count_at}] = {count}")
            if window.sum_at is not None:
                # Windows often hold the same events, and a Decimal is slow to make.
                same = f"results[{last_sum.sum_at}] if {total} == r[{last_sum.tail.total_at}] else " if last_sum else ""
                python.add(f"results[{window.sum_at}] = {same}unscale({total})")
                last_sum = window
            for at, agg in window.others:
                value = f"mean({count}, {total})" if agg == "avg" else f"read_{agg}({values})"
                python.add(f"results[{at}] = {value}")

    def _current(self, visit: Visit, history: History) -> str:
        """The event's value, if it is written under the key that is read."""
        if history not in self._written:
            return 'b""'
        key_at, value_at = self._written[history]
        if key_at == visit.key_at:
            return f"request[{value_at}]"
        return f'request[{value_at}] if request[{key_at}] == request[{visit.key_at}] else b""'


def _listed(index: int, list_at: int, is_table: bool) -> str:
    entry = f"readings[{index}][0]"
    if is_table:
        return f"note_in({entry}),"
    return f"is_listed({entry}, t, readings[0] // 1000) if request.entry_in({list_at}) else None,"
