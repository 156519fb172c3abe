"""Compares each part beside the head with the archive's position in it, once `pairing.py` has paired the stores.

A part that Redis has lost needs no rebuild of its own, since its primary's beacon calls for one. What it still has is
copied again, and the archive passes over what it has already.
"""

import asyncio
from typing import NamedTuple

from velocheck.follower.position import Position
from velocheck_state import HEAD, Journal, JournalState, PartState


class Alignment(NamedTuple):
    """The `places` that the archive must move to. It `is_behind` if Redis has trimmed items that it lacks."""

    places: dict[str, Position]
    is_behind: bool


async def align(journal: Journal, state: JournalState, position: Position, seq: int) -> Alignment | None:
    """None if Redis had to change, and must be read again. `position` and `seq` must be read after `state`."""
    if unlisted := position.parts.keys() - {*state.parts, *state.away}:
        journal.parts.learn(name.encode() for name in unlisted)
        return None
    parts = {name: part for name, part in state.parts.items() if name != HEAD and part.began}
    places = {name: position.parts.get(name, Position()) for name in parts}
    if not all(await asyncio.gather(*[_tell(journal, name, part, places[name], seq) for name, part in parts.items()])):
        return None
    new = {name: part for name, part in parts.items() if _is_beyond(part, places[name])}
    is_behind = any(part.seq or part.began == places[name].began for name, part in new.items())
    return Alignment({name: _first_place(part) for name, part in new.items()}, is_behind)


async def _tell(journal: Journal, name: str, part: PartState, place: Position, seq: int) -> bool:
    """Trims what the archive has. False if the part has gone back in time, and it then gets a new name."""
    if _is_beyond(part, place) or (part.began, part.copied) == (place.began, place.added):
        return True
    if part.began == place.began and await journal.acknowledge(name, place.began, place.entry, place.added, seq):
        return True
    await journal.rename(name, part.began, max(place.began, part.now_us) + 1)
    return False


def _is_beyond(part: PartState, place: Position) -> bool:
    return (part.began, part.copied) > (place.began, place.added)


def _first_place(part: PartState) -> Position:
    """A part that has never been copied may have dropped records already, which must not be allowed for."""
    return Position(part.began, part.copied, None, part.dropped, part.lapses) if part.copied else Position(part.began)
