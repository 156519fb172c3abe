"""Compiles a plan's visits to straight Lua: a function for each, made of the steps in lua/lib/usual.lua.

Histories that a window reads together, such as a `since` window's events and its markers, are a *group*. The function
takes each group in turn. It gives the visit's reading (reply.py), and the histories that it has left to the general
code (lua/lib/visits.lua), because they were not in the usual case or have a window that only that code reads.
"""

import os
import re
from collections.abc import Mapping, Sequence

from velocheck_state.constants import CURSOR
from velocheck_state.windows.model import History
from velocheck_state.windows.reply import IN_TAIL
from velocheck_state.windows.request import in_lua
from velocheck_state.windows.source import Source
from velocheck_state.windows.specs import HistorySpec, VisitSpec
from velocheck_state.windows.visits import Query, Visit

SWITCH = "VELOCHECK_STRAIGHT_CODE"
"""Tests set this variable to 0, to run the general code alone."""
_STEPS = (
    *("open_head", "close_head", "leave", "widen", "count_after", "count_since"),
    *("last_values", "first_value", "last_value", "distinct_values", "order_from_id", "min", "unpack_at"),
)
_READ = {"first": "first_value", "last": "last_value", "distinct": "distinct_values"}
_KINDS = ("sliding", "tumbling", "last", "since")
_LARGEST_GROUP = 40
"""Each history of a group is an upvalue, of which a Lua function may have 60."""


def is_wanted() -> bool:
    return os.environ.get(SWITCH) != "0"


def straight_lua(visits: Sequence[Visit], specs: Sequence[VisitSpec]) -> str:
    """A chunk that takes the module `usual`, and gives the functions by the index of their visit. It may be empty."""
    body = Source("  ")
    heads = 0
    for index, (visit, spec) in enumerate(zip(visits, specs, strict=True), 1):
        if groups := [group for group in _groups(visit) if _is_straight(visit, group)]:
            heads = max(heads, *map(len, groups))
            with body.block(f"visits[{index}] = function(e, specs, ARGV, base, t, now, id, id_low, id_high)", "end"):
                _visit(body, visit, dict(zip(visit.histories, spec.histories or (), strict=True)), groups)
    if not heads:
        return ""
    start = Source()
    start.add("local usual = ...")
    start.add(*(f"local {step} = usual.{step}" for step in _STEPS if re.search(rf"\b{step}\(", str(body))))
    start.add(*(f"local h{number} = usual.new_head()" for number in range(1, heads + 1)))
    start.add("local visits = {}")
    return f"{start}{body}return visits\n"


def _groups(visit: Visit) -> list[list[History]]:
    group_of = {history: [history] for history in visit.histories}
    together = [query.feature.histories for query in visit.before + visit.after]
    together += [[history, history.parent] for history in visit.histories if history.block]
    for histories in together:
        joined = sorted({member for history in histories for member in group_of[history]}, key=visit.open)
        group_of |= dict.fromkeys(joined, joined)
    return [group for history, group in group_of.items() if group[0] == history]


def _is_straight(visit: Visit, group: Sequence[History]) -> bool:
    queries = [query for history in group for query in visit.queries(history)]
    windows = [query.feature.window for query in queries]
    if len(group) > _LARGEST_GROUP or any(history.is_sketch or history.block for history in group):
        return False
    if any(window.delay_ms or window.offset or window.kind not in _KINDS for window in windows):
        return False
    # Under a `lookup`, another visit may write the event to this very entity, and only Python knows whether it does.
    return not any(query.feature.include_current and query.feature.history in visit.written_apart for query in queries)


def _visit(lua: Source, visit: Visit, specs: Mapping[History, HistorySpec], groups: list[list[History]]) -> None:
    reading = [0] * visit.reading_size
    for history in visit.sliding:
        reading[visit.sliding_at(history)] = IN_TAIL
    lua.add(f"local r = {{{','.join(map(str, reading))}}}")
    taken = {history for group in groups for history in group}
    others = [history for history in visit.histories if history not in taken]
    lua.add(f"local left = leave(nil, {_indexes(visit, others)})" if others else "local left")
    for group in groups:
        heads = {history: f"h{number}" for number, history in enumerate(group, 1)}
        opening = " and ".join(
            f"open_head({head}, e, specs[{visit.open(history)}], {_argument(visit.writes.get(history))}, t, now)"
            for history, head in heads.items()
        )
        with lua.block(f"if {opening} then"):
            _group(lua, visit, specs, heads)
        with lua.block("else", "end"):
            lua.add(f"left = leave(left, {_indexes(visit, group)})")
    lua.add("return r, left")


def _group(lua: Source, visit: Visit, specs: Mapping[History, HistorySpec], heads: Mapping[History, str]) -> None:
    for history, head in heads.items():
        if history in visit.sliding:
            with lua.block("do", "end"):
                _sliding(lua, visit, history, specs[history], head)
    queries = [query for history in heads for query in visit.queries(history) if query.feature.history == history]
    lua.add(*(_query(visit, query, heads) for query in queries if query in visit.before))
    for history, head in heads.items():
        spec = specs[history]
        order = "order_from_id(id)" if spec.by_id else "now"
        lua.add(f"close_head({head}, e, t, {order}, {'id_low' if spec.whole_ids or spec.witness else 0}, id_high)")
    lua.add(*(_query(visit, query, heads) for query in queries if query in visit.after))


def _sliding(lua: Source, visit: Visit, history: History, spec: HistorySpec, head: str) -> None:
    """The windows come shortest first, so each goes on from the one before, and most need no search."""
    cursors = {total.length: (total.edge - 1) * CURSOR + 1 for total in spec.totals or ()}
    lua.add(f"local count, total, edge = 0, 0, {head}.last", f"local own, amount = {head}.own, {head}.amount")
    length_ms = None
    for window in visit.sliding_windows(history):
        if window.length_ms != length_ms:
            length_ms = window.length_ms
            widening = f"widen({head}, count, t - {length_ms}, {cursors.get(length_ms, 'nil')})"
            lua.add(f"if t - {length_ms} < edge then count, total, edge = {widening} end")
        tail = window.tail
        parts = (
            (tail.count_at, "count", " + own"),
            (tail.total_at, "total", " + amount"),
            (tail.values_at, f"last_values({head}, count)", f" .. {head}.value"),
        )
        lua.add(*(f"r[{in_lua(at)}] = {held}{own * window.holds_current}" for at, held, own in parts if at))


def _query(visit: Visit, query: Query, heads: Mapping[History, str]) -> str:
    feature = query.feature
    window = feature.window
    head = heads[feature.history]
    start = f"unpack_at('<i8', {_argument(query.at)}) - 1" if window.kind == "tumbling" else f"t - {window.length_ms}"
    count = f"count_after({head}, {start})"
    if window.kind == "last":
        count = f"min({count}, {window.count})"
    elif feature.markers:
        count = f"count_since({head}, {count}, {heads[feature.markers]})"
    value = count if feature.agg == "count" else f"{_READ.get(feature.agg, 'last_values')}({head}, {count})"
    return f"r[{in_lua(visit.query_at(query))}] = {value}"


def _indexes(visit: Visit, histories: Sequence[History]) -> str:
    return ", ".join(str(visit.open(history)) for history in histories)


def _argument(at: int | None) -> str:
    return "''" if at is None else f"ARGV[base + {in_lua(at)}]"
