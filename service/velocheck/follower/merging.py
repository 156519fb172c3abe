"""Reads the next batch from the parts of the journal, as if they were one.

Each part's entries keep their order. A note is never in an earlier batch than a record that was final before it: the
head's state is read first, and a backlog is cut at one time, by clocks whose differences have just been measured.
"""

import asyncio
from collections.abc import Mapping
from itertools import takewhile
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from velocheck.follower.position import Position
from velocheck_state import HEAD, Journal, JournalEntry, JournalState, PartState, arrival_of

BATCH_ITEMS = 8000
"""A commit writes much of the index whatever its size, so a follower that is behind gains by a large batch."""
BATCH_BYTES = 16 << 20
_ENTRIES_IN_A_CALL = 200
_FEWEST_IN_A_CALL = 8


class Merged(NamedTuple):
    """The `stored` items lead to the `places` of the parts that they move. `at_ms` is when the last was written."""

    stored: list[bytes]
    places: dict[str, Position]
    at_ms: int
    is_full: bool


async def next_batch(journal: Journal, state: JournalState, start: Position) -> Merged:
    """While a part is away the head waits, since its notes may concern records that lie there."""
    places = {
        name: place
        for name, place in start.by_part.items()
        if _has_news(state.parts.get(name), place) and not (name == HEAD and state.away)
    }
    reads = [_read(journal, name, state.parts[name], place, len(places)) for name, place in places.items()]
    read = dict(zip(places, await asyncio.gather(*reads), strict=True))
    cut_us = min((_due_us(state, name, last[-1]) for name, (last, more) in read.items() if more), default=None)
    taken = {name: _until(state, name, entries, cut_us) for name, (entries, _) in read.items()}
    moved = {
        name: _place_after(places[name], entries, state.parts[name], is_full=cut_us is not None)
        for name, entries in taken.items()
        if entries or not read[name][0]
    }
    taken = {name: entries for name, entries in taken.items() if entries}
    last_us = max((_time_us(state, name, entries[-1]) for name, entries in taken.items()), default=state.now_us)
    return Merged(_in_order(state, taken), moved, last_us // 1000, cut_us is not None)


def _has_news(part: PartState | None, place: Position) -> bool:
    if part is None or part.began != place.began:
        return False
    return part.count > place.added or (part.dropped, part.lapses) != (place.dropped, place.lapses)


async def _read(
    journal: Journal, name: str, part: PartState, start: Position, shares: int
) -> tuple[list[JournalEntry], bool]:
    """One part's share of a batch, and whether it has more.

    Unless another follower's batch comes first it reads from the beginning, since an id may be lower after a failover.
    """
    after = start.entry if start.added > part.copied else None
    limit = max(_FEWEST_IN_A_CALL, _ENTRIES_IN_A_CALL // shares)
    entries: list[JournalEntry] = []
    count = size = 0
    while count * shares < BATCH_ITEMS and size * shares < BATCH_BYTES:
        page = await journal.read(name, after, limit)
        wanted = [entry for entry in page if start.added < entry.added <= part.count]
        entries += wanted
        if len(page) < limit or page[-1].added >= part.count:
            return entries, False
        after = page[-1].id
        count += sum(len(entry.items) for entry in wanted)
        size += sum(sum(map(len, entry.items)) for entry in wanted)
    return entries, True


def _time_us(state: JournalState, name: str, entry: JournalEntry) -> int:
    """When it was written, by the head's clock."""
    return max(entry.noted_us, entry.at_ms * 1000) - state.parts[name].ahead_us


def _due_us(state: JournalState, name: str, entry: JournalEntry) -> int:
    """How far the other parts must have been read before it is taken."""
    return _time_us(state, name, entry) + (state.doubt_us if name == HEAD else 0)


def _until(state: JournalState, name: str, entries: list[JournalEntry], cut_us: int | None) -> list[JournalEntry]:
    if cut_us is None or not entries or _due_us(state, name, entries[-1]) <= cut_us:
        return entries
    return list(takewhile(lambda entry: _due_us(state, name, entry) <= cut_us, entries))


def _in_order(state: JournalState, taken: Mapping[str, list[JournalEntry]]) -> list[bytes]:
    """The head's items keep their order, and the other parts' records go among them by when they arrived."""
    if taken.keys() <= {HEAD}:
        return [item for entry in taken.get(HEAD, ()) for item in entry.items]
    timed: list[tuple[int, bytes]] = []
    at_us = 0
    for name, entries in taken.items():
        ahead_us = state.parts[name].ahead_us
        for entry in entries:
            if name == HEAD:
                at_us = max(at_us, _time_us(state, name, entry))
                timed += [(at_us, item) for item in entry.items]
            else:
                timed += [(arrival_of(item) - ahead_us, item) for item in entry.items]
    timed.sort(key=itemgetter(0))
    return [item for _, item in timed]


def _place_after(start: Position, entries: list[JournalEntry], part: PartState, is_full: bool) -> Position:
    """With no entry left, whatever the part had counted before it was read has gone."""
    if entries:
        end = replace(start, added=entries[-1].added, entry=entries[-1].id)
    elif part.count > start.added:
        end = replace(start, added=part.count, entry=None)
    else:
        end = start
    # An intake holds up copying, so it is asked for only once the journal has room again.
    return end if is_full else replace(end, dropped=part.dropped, lapses=part.lapses)
