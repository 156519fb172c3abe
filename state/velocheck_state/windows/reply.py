"""What the scripts give back. No other module knows the places in a reply.

An event's *readings* are its time of arrival, then a reading for each visit, or 0 where it made none. A reading of an
entity starts with 1 if the event is late. An item follows for each history with sliding windows over numbers, and then
one for each other query. Straight code (straight.py) adds a flat *tail*, with the finished counts and sums of those
sliding windows, and gives `IN_TAIL` as the history's item. A pending record stores its readings, so their layout is a
stored format.
"""

import struct
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgpack
from msgspec.structs import replace

from velocheck_state.constants import KNOWN, LIMB_BITS, REPORTED, SIGHTED
from velocheck_state.decisions.records import Record, parse_record, read_pending
from velocheck_state.migrations.readings import without_head
from velocheck_state.values import Value, unpack_value, unscale
from velocheck_state.windows.aggregates import FINISH, Finish, count_and_sum
from velocheck_state.windows.request import Request
from velocheck_state.windows.sketches import middle_of_bin

IN_TAIL = 1
_int64 = struct.Struct("<q").unpack
_EVENT = struct.Struct("<qq8s8s")
_VALUES = slice(3, None, 4)
"""It picks the value of each event from a run that is read as 64-bit integers."""


def record_of(request: Request, reply: Any) -> Record:
    """From one event's reply in lua/count.lua."""
    if reply.__class__ is bytes:
        readings = read_pending(reply)[2]
    elif reply[0] == KNOWN:
        return parse_record(request.record_key, reply[1])
    elif reply[0] == REPORTED:
        return replace(record_of(request, reply[1]), has_reports=True)
    elif reply[0] == SIGHTED:
        return sighted(request)
    else:
        readings = reply
    return Record(request.record_key, readings[0], request.claim, readings, 0, None, True)


def sighted(request: Request) -> Record:
    return Record(request.record_key, 0, b"", is_sighted=True)


def record_of_claim(request: Request, reply: Any) -> Record:
    """From one event's reply in lua/claim.lua."""
    now_us, earlier, reported = reply
    if earlier:
        return parse_record(request.record_key, earlier, now_us)
    return Record(request.record_key, now_us, request.claim, is_new=True, has_reports=bool(reported), seen_us=now_us)


def join_readings(arrived_us: int, replies: Sequence[Sequence[Any]], visits: int) -> list[Any]:
    """The readings of an event whose visits were made in several calls."""
    readings = [arrived_us] + [0] * visits
    for reply in replies:
        for at in range(1, visits + 1):
            readings[at] = readings[at] or reply[at]
    return readings


def join_visits(arrived_us: int, replies: Sequence[bytes], visits: int) -> list[Any]:
    """The same, from the replies of lua/visit.lua."""
    return join_readings(arrived_us, [msgpack.unpackb(reply, raw=True) for reply in replies], visits)


class Tail(NamedTuple):
    """Where a window's count, its sum and its values are in a reading's tail. What it does not need is at 0."""

    count_at: int
    total_at: int
    values_at: int


class SlidingWindow(NamedTuple):
    """One window over a history of numbers, where its part of the reading is, and where its results go.

    That part is its count and sum if it is `summed`, and otherwise two pieces.
    """

    length_ms: int
    delay_ms: int
    holds_current: bool
    summed: bool
    reading_at: int
    count_at: int | None
    sum_at: int | None
    others: tuple[tuple[int, str], ...]
    tail: Tail


def places_in_reading(totals: int, pieces: int) -> list[int]:
    """Where each window's part starts. After the first two items, a total has 3 and a piece has 2."""
    return [2 + 3 * at for at in range(totals)] + [2 + 3 * totals + 2 * at for at in range(pieces)]


def read_sliding(
    windows: Sequence[SlidingWindow], reading: Any, current: bytes, t: int, reorder_ms: int, results: list[Value]
) -> None:
    """Fills in `results` from `read_sliding` in lua/lib/windows.lua, which ran before `current` was stored."""
    if reading and (reading.__class__ is bytes or reading[1]):
        reading = without_head(windows, reading, t, reorder_ms)
    own = list(_int64(current)) if current else []
    add = subtract = b""
    for _, delay, holds_current, summed, at, count_at, sum_at, others, _ in windows:
        if not reading:
            count = total = 0
        elif summed:
            count = reading[at]
            total = reading[at + 1] + (reading[at + 2] << LIMB_BITS)
        else:
            add = reading[at]
            subtract = reading[at + 1]
            more, added = count_and_sum(add)
            less, subtracted = count_and_sum(subtract)
            count = more - less
            total = added - subtracted
        held = own if holds_current and not delay else []
        if held:
            count += 1
            total += held[0]
        if count_at is not None:
            results[count_at] = count
        if sum_at is not None:
            results[sum_at] = unscale(total)
        for result_at, agg in others:
            results[result_at] = FINISH[agg](count, total, held, add, subtract)


def _numbers(finish: Finish) -> Callable[[Any], Value]:
    def read(reading: Any) -> Value:
        if reading.__class__ is bytes:  # Straight code gives just the values.
            values = array("q", reading).tolist()
            return finish(len(values), sum(values), values, b"", b"")
        piece, events = reading or (b"", b"")
        held = array("q", events)[_VALUES].tolist()
        count, total = count_and_sum(piece)
        return finish(count + len(held), total + sum(held), held, piece, b"")

    return read


def _stored_value(reading: Any) -> Value:
    return unpack_value(reading) if reading else None


READ: dict[str, Callable[[Any], Value]] = {
    **{agg: _numbers(finish) for agg, finish in FINISH.items()},
    "count": int,
    "first": _stored_value,
    "last": _stored_value,
    "distinct": lambda reading: reading if isinstance(reading, int) else len(set(array("q", reading)[_VALUES])),
    "approx_distinct": int,
    "approx_frequency": lambda reading: None if reading < 0 else reading,
    "approx_seen": lambda reading: None if reading < 0 else bool(reading),
    "approx_percentile": middle_of_bin,
    "first_seen": lambda reading: None if reading == b"" else reading,
}
"""Each aggregate's value from its item in a reading."""


class StoredEvent(NamedTuple):
    time_ms: int
    order: int
    id: bytes
    value: bytes

    @property
    def has_whole_id(self) -> bool:
        return any(self.id[:4])

    def has_id(self, digest: bytes) -> bool:
        """An event may hold only the second half of its id's 8 bytes."""
        return self.id in (digest, bytes(4) + digest[4:])


def unpack_events(run: bytes, values: Sequence[bytes] | None = None) -> list[StoredEvent]:
    """`values` are the events' whole values, of which an event holds only the first 8 bytes."""
    events = [StoredEvent(*fields) for fields in _EVENT.iter_unpack(run)]
    return events if values is None else [e._replace(value=value) for e, value in zip(events, values, strict=True)]


class Timeline(NamedTuple):
    """From lua/timeline.lua: the newest of a window's `total` events, and those up to `reorder` after it."""

    total: int
    end_ms: int
    held: list[StoredEvent]
    later: list[StoredEvent]


def timeline_of(reply: Any) -> Timeline:
    total, end_ms, held, held_values, later, later_values = reply
    return Timeline(total, end_ms, unpack_events(held, held_values), unpack_events(later, later_values))


class Search(NamedTuple):
    """From lua/locate.lua: the events with one id in one history, the times searched, and its entity's erasure.

    A history `is_busy` once it has outgrown its head.
    """

    found: list[StoredEvent]
    first_ms: int | None
    last_ms: int | None
    is_busy: bool
    erased_us: int

    def covers(self, t: int) -> bool:
        return (self.first_ms is None or self.first_ms <= t) and (self.last_ms is None or t <= self.last_ms)


def searches_of(reply: Any) -> list[Search]:
    searches, erased_us = reply
    return [Search(unpack_events(run), first, last, bool(busy), erased_us) for run, first, last, busy in searches]
