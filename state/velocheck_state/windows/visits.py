"""One visit to an entity: the histories that it opens, and what it reads from them before and after writing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from velocheck_state.constants import FIRST_SEEN, NUMBERS
from velocheck_state.windows.aggregates import FINISH
from velocheck_state.windows.model import Feature, History
from velocheck_state.windows.reply import SlidingWindow, Tail, places_in_reading
from velocheck_state.windows.request import in_lua
from velocheck_state.windows.specs import HistorySpec, PieceSpec, QuerySpec, TotalSpec, VisitSpec

_NEED_OF_TAIL = ({"count", "avg"}, {"sum", "avg"}, {"min", "max", "stddev"})
"""The aggregates that need each part of a `Tail`."""


class Span(NamedTuple):
    length_ms: int
    delay_ms: int


def is_read_in_python(feature: Feature) -> bool:
    return feature.history.kind == NUMBERS and feature.window.kind == "sliding"


def _edge(offset: object) -> str:
    """The name of the cache for a window edge."""
    return f"e{offset}"


@dataclass(eq=False)
class Query:
    """A feature that Redis reads. `at` is the place of its argument: a period's bounds or a sketch's probe."""

    feature: Feature
    result_at: int
    at: int | None = None


@dataclass
class Visit:
    """`key_at` and the values of `writes` are places in a request.

    The histories that are `written_apart` are read here under a `lookup`, and written by another visit.
    """

    key_at: int
    histories: list[History] = field(default_factory=list)
    writes: dict[History, int] = field(default_factory=dict)
    written_apart: set[History] = field(default_factory=set)
    sliding: dict[History, list[Query]] = field(default_factory=dict)
    before: list[Query] = field(default_factory=list)
    after: list[Query] = field(default_factory=list)
    _indexes: dict[History, int] = field(default_factory=dict)
    _queries: dict[History, list[Query]] = field(default_factory=dict)

    def open(self, history: History) -> int:
        """The history's index in Lua."""
        if history not in self._indexes:
            self.histories.append(history)
            self._indexes[history] = len(self.histories)
        return self._indexes[history]

    def ask(self, query: Query, after_write: bool) -> None:
        for history in query.feature.histories:
            self.open(history)
            self._queries.setdefault(history, []).append(query)
        if is_read_in_python(query.feature):
            self.sliding.setdefault(query.feature.history, []).append(query)
        else:
            (self.after if after_write else self.before).append(query)

    def spec(self, specs: Mapping[History, HistorySpec], index_ttl_ms: int) -> VisitSpec:
        return VisitSpec(
            at=in_lua(self.key_at),
            ttl=max((spec.ttl for spec in specs.values() if spec.kind != FIRST_SEEN), default=0),
            index_ttl=str(index_ttl_ms or ""),
            histories=[self._with_use(spec, history) for history, spec in specs.items()] or None,
            before=[self._query_spec(query) for query in self.before] or None,
            after=[self._query_spec(query) for query in self.after] or None,
        )

    def _spans(self, history: History, *aggs: str) -> list[Span]:
        """The sliding windows with any of these aggregates, shortest first."""
        windows = [query.feature.window for query in self.sliding.get(history, ()) if query.feature.agg in aggs]
        return sorted({Span(window.length_ms, window.delay_ms) for window in windows})

    def _totals_and_pieces(self, history: History) -> tuple[list[Span], list[Span]]:
        """The windows that need only a count and a sum (lua/lib/totals.lua), and the rest."""
        pieces = self._spans(history, "min", "max", "stddev")
        return [span for span in self._spans(history, *FINISH) if span not in pieces], pieces

    def _with_use(self, spec: HistorySpec, history: History) -> HistorySpec:
        """Adds what this visit writes to the history and reads from it."""
        (summed, pieced), extremes = self._totals_and_pieces(history), self._spans(history, "min", "max")
        totals, offsets = [], list[int]()
        for length, delay in summed:
            totals.append(TotalSpec(length=length, delay=delay, edge=len(offsets) + 1))
            offsets += [length + delay, delay] if delay else [length]
        pieces = [
            PieceSpec(
                length=length,
                delay=delay,
                extremes=(length, delay) in extremes,
                edge=_edge(length + delay),
                right_edge=_edge(delay) if delay else "",
            )
            for length, delay in pieced
        ]
        others = [query for query in self.queries(history) if not is_read_in_python(query.feature)]
        queries = [self._query_spec(query) for query in others if query.feature.history == history]
        head_reach = spec.keep if others else max((length for length, _ in pieced), default=0)
        edges = {query.edge for query in queries} | {name for p in pieces for name in (p.edge, p.right_edge)}
        return replace(
            spec,
            at=in_lua(self.writes.get(history)),
            parent=self.open(history.parent) if history.block else 0,
            reading_at=in_lua(self.sliding_at(history)) if history in self.sliding else 0,
            head_reach=head_reach,
            totals=totals or None,
            cursors="c" + blake2b(repr(offsets).encode(), digest_size=6).hexdigest() if offsets else "",
            edge_count=len(offsets),
            pieces=pieces or None,
            edges=sorted(edges - {""}) or None,
        )

    def _query_spec(self, query: Query) -> QuerySpec:
        feature, window = query.feature, query.feature.window
        cached = window.kind == "tumbling" and feature.agg in FINISH and feature.agg != "count"
        return QuerySpec(
            history=self.open(feature.history),
            reading_at=in_lua(self.query_at(query)),
            need=feature.agg,
            window=window.kind,
            length=window.length_ms,
            delay=window.delay_ms,
            count=window.count,
            gap=window.gap_ms,
            block=self.open(feature.block) if feature.block else 0,
            markers=self.open(feature.markers) if feature.markers else 0,
            edge=_edge(f"{window.length_ms}{window.timezone}{window.offset or ''}") if cached else "",
            at=in_lua(query.at),
            past=window.offset > 0,
            millionths=feature.millionths,
        )

    def queries(self, history: History) -> list[Query]:
        """All that read the history, or its blocks or markers."""
        return self._queries.get(history, [])

    # The rest is the layout of the visit's reading. It holds once every query has been asked.

    def sliding_at(self, history: History) -> int:
        return self._items[history]

    def query_at(self, query: Query) -> int:
        return self._items[query]

    def sliding_windows(self, history: History) -> list[SlidingWindow]:
        """Shortest first."""
        return self._layout[0][history]

    @property
    def reading_size(self) -> int:
        return self._layout[1]

    @cached_property
    def _slid(self) -> list[History]:
        return [history for history in self.histories if history in self.sliding]

    @cached_property
    def _items(self) -> dict[History | Query, int]:
        items: list[History | Query] = [*self._slid, *self.before, *self.after]
        return {item: at for at, item in enumerate(items, 1)}

    @cached_property
    def _layout(self) -> tuple[dict[History, list[SlidingWindow]], int]:
        places = count(len(self._items) + 1)
        return {history: self._windows(history, places) for history in self._slid}, next(places)

    def _windows(self, history: History, places: Iterator[int]) -> list[SlidingWindow]:
        groups: dict[tuple[int, int, bool], dict[str, int]] = {}
        for query in self.sliding[history]:
            window = query.feature.window
            group = groups.setdefault((window.length_ms, window.delay_ms, query.feature.include_current), {})
            group[query.feature.agg] = query.result_at
        summed, pieced = self._totals_and_pieces(history)
        starts = dict(zip(summed + pieced, places_in_reading(len(summed), len(pieced)), strict=True))
        return [
            SlidingWindow(
                length,
                delay,
                holds_current,
                summed=(length, delay) in summed,
                reading_at=starts[Span(length, delay)],
                count_at=results.get("count"),
                sum_at=results.get("sum"),
                others=tuple((at, agg) for agg, at in results.items() if agg not in ("count", "sum")),
                tail=Tail(*(next(places) if results.keys() & aggs else 0 for aggs in _NEED_OF_TAIL)),
            )
            for (length, delay, holds_current), results in sorted(groups.items())
        ]
