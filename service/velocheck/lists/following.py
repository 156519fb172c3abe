"""Keeps a worker's copy of one managed list up to date.

The copy follows the list's feed. It reads the whole list only at first, when the feed has left it behind, and after a
loss. A row leaves the copy only when Redis says that it was deleted, when it expires, or when a whole reading during
which Redis lost nothing has not found it. So a loss never empties the copy.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from velocheck.list_copy.file import CopyFile, Position, Stored
from velocheck.list_copy.reading import ListCopy
from velocheck.lists.restoring import Restoration
from velocheck.notes import Notes
from velocheck.rulesets.active import ActiveRules
from velocheck_state import State
from velocheck_state.list_feed import Changes
from velocheck_state.list_lookups import Copy

T = TypeVar("T")

_CHANGES_AT_ONCE = 500
_SCANNED_AT_ONCE = 500
_HURRIED_PAGES = 40
_HURRIED_BYTES = 2 << 20
"""Large transactions load a list several times as fast, but hold up scoring. They are for a worker that is starting."""

log = logging.getLogger(__name__)


class OnDisk(Protocol):
    """Calls a function in the thread that writes the copy."""

    def __call__(self, function: Callable[..., T], *arguments: Any) -> Awaitable[T]: ...


class FollowedList:
    """Redis has `size` entries of it, and the copy has `room` for so many. It `is_behind` while changes wait."""

    def __init__(
        self, name: str, state: State, rules: ActiveRules, notes: Notes, file: CopyFile, on_disk: OnDisk
    ) -> None:
        self._name = name
        self._feed = state.list_feed
        self._lookups = state.lists.lookups
        self._copy: ListCopy = rules.list_copy
        self._clock = rules.active.mode.clock
        self._file = file
        self._on_disk = on_disk
        self._restoration = Restoration(name, state, rules, notes)
        self._restored_row = 0
        self._cursor: int | None = 0
        """Where a reading of the whole list has come to. It is None once every entry has been read."""
        self._has_all_fitted = True
        self.size = 0
        self.room = 0
        self.is_behind = False

    @property
    def position(self) -> Position:
        return self._copy.positions[self._name]

    async def step(self, room_for: Callable[[str], int], is_hurried: bool) -> bool:
        """Does a bounded part of what is due, and gives whether more is."""
        asked_at = monotonic()
        changes = await self._feed.after(self._name, self.position.stamp, _CHANGES_AT_ONCE)
        self.size = changes.size
        self.room = room_for(self._name)
        is_in_line = changes.version.origin == self.position.origin and changes.anchor == self.position.stamp
        if changes.needs_tending:
            await self._feed.tend(self._name)
        if not changes.packed:
            return True
        if not is_in_line:
            await self._rejoin(changes)
            return True
        if changes.last != self.position.stamp:
            self._copy.versions.pop(self._name, None)
            await self._write(replace(self.position, stamp=changes.last), changes.put, changes.deleted)
        is_behind = self.is_behind = changes.last < changes.version.head
        if self.position.lost_at:
            return is_behind or await self._restore(changes)
        if self.position.stale_through is not None:
            await self._read_on(is_hurried)
            return True
        if not is_behind:
            self._copy.versions[self._name] = changes.packed
            self._lookups.trust(self._name, Copy(asked_at, changes.packed, partial(self._copy.get, self._name)))
        if not self.position.is_whole and self.size <= self.room:
            await self._read_again(self.position)
            return True
        return is_behind or await self._make_room()

    async def _rejoin(self, changes: Changes) -> None:
        """The feed does not go on from the copy's position."""
        position = self.position
        version = changes.version
        self._copy.versions.pop(self._name, None)
        self._lookups.distrust(self._name)
        is_same_feed = version.origin == position.origin
        has_gone_back = not is_same_feed or position.stamp > version.floor
        if position.lost_at or (has_gone_back and position.entries):
            if not position.lost_at:
                log.error("Redis has lost data of the list %s. Answers use this worker's copy meanwhile", self._name)
            self._restoration.begin()
            self._restored_row = 0
            stamp = changes.anchor if is_same_feed else version.floor
            lost_at = max(position.lost_at, position.stamp if has_gone_back else 0)
            await self._write(replace(position, origin=version.origin, stamp=stamp, lost_at=lost_at))
        else:
            await self._read_again(replace(position, origin=version.origin, stamp=version.head))

    async def _restore(self, changes: Changes) -> bool:
        position = self.position
        if not await self._restoration.is_due(changes.version, position.lost_at):
            return False
        if changes.version.restored < position.lost_at:
            if page := await self._on_disk(self._file.page, self._name, self._restored_row, _SCANNED_AT_ONCE):
                await self._restoration.put_back([row[1:] for row in page], changes.version, position.stamp)
                self._restored_row = page[-1][0]
                return True
            await self._feed.mark_restored(self._name, position.lost_at)
            return True
        log.info("The list %s has been restored, and answers read it from Redis again", self._name)
        await self._read_again(replace(position, lost_at=0))
        return True

    async def _read_again(self, position: Position) -> None:
        self._copy.versions.pop(self._name, None)
        self._cursor = 0
        self._has_all_fitted = True
        await self._write(replace(position, stale_through=await self._on_disk(self._file.last_row, self._name)))

    async def _read_on(self, is_hurried: bool) -> None:
        """The feed has just been checked, so if the cursor is at its end, Redis lost nothing while it was read."""
        if self._cursor is not None:
            await self._scan(self._cursor, _HURRIED_PAGES if is_hurried else 1)
        elif not await self._remove(self._file.remove_stale):
            await self._write(replace(self.position, stale_through=None, is_whole=self._has_all_fitted))

    async def _scan(self, cursor: int, pages: int) -> None:
        found: list[Stored] = []
        size = 0
        for _ in range(pages):
            page, cursor = await self._feed.scan(self._name, cursor, _SCANNED_AT_ONCE)
            found += page
            size += sum(len(text) + len(value) for text, value in page)
            if not cursor or size > _HURRIED_BYTES:
                break
        # A Redis that has gone back in time meanwhile has given older values than the copy's.
        changes = await self._feed.after(self._name, self.position.stamp, 0)
        if changes.version.origin == self.position.origin and changes.anchor == self.position.stamp:
            await self._write(self.position, found)
            self._cursor = cursor or None

    async def _make_room(self) -> bool:
        if self.position.entries > self.room and self.size > self.room:
            await self._write(replace(self.position, is_whole=False))
            return await self._remove(self._file.remove_excess, self.room)
        return await self._remove(self._file.remove_expired, self._clock())

    async def _remove(self, remove: Callable[..., Position], *arguments: int) -> bool:
        before = self.position
        self._copy.positions[self._name] = await self._on_disk(remove, self._name, before, *arguments)
        return self.position != before

    async def _write(self, position: Position, put: Sequence[Stored] = (), deleted: Sequence[int] = ()) -> None:
        room = self.room if self.size > self.room else None
        if room is not None and put:
            self._has_all_fitted = False
            position = replace(position, is_whole=False)
        self._copy.positions[self._name] = await self._on_disk(
            self._file.change, self._name, position, put, deleted, room
        )
