"""On a cluster, a flag says that a list's entry has just changed. Flags are spread over the slots by the entry's text.

A change raises its flag first, and is made within `CHANGE_MS` of that. So a flag's age gives a time by which the entry
last changed, and a copy of the list that is newer than this is right about the entry.

Many payments may have one text, such as a currency. A worker that meets a text again leases what it learns of it for
`LEASE_MS`, and a change waits for that to end. So no flag is looked at in proportion to the payments.
"""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from math import inf
from time import monotonic
from typing import NamedTuple

from velocheck_state import scripts
from velocheck_state.keys import Keys
from velocheck_state.link import Item, Link

FLAG_MS = 60_000
"""A copy serves for this long without word of its list, which outlasts a failover of the list's primary."""
CHANGE_MS = 500
LEASE_MS = 25
_MOST_REMEMBERED = 1000


class _Look(NamedTuple):
    """Both times are on this process's monotonic clock."""

    asked_at: float
    changed_by: float
    is_leased: bool


_NO_LOOK = _Look(-inf, inf, is_leased=False)


class ListFlags:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys
        self._looks: dict[bytes, _Look] = {}

    @asynccontextmanager
    async def changing(self, text: bytes) -> AsyncIterator[None]:
        """Once the block has ended, no worker answers from a copy that lacks the change which was made in it."""
        raised_at = -inf
        if self._link.sharded:
            raised_at = monotonic()
            await self._raise(text)
        yield
        if self._link.sharded and monotonic() - raised_at > CHANGE_MS / 1000:
            await self._raise(text)

    async def changed_by(self, texts: Collection[bytes], may_lease: bool) -> dict[bytes, float]:
        """For each text, a monotonic time after which no change to it was finished. It is `inf` if that is unknown."""
        now = monotonic()
        lease_s = LEASE_MS / 1000
        found = {}
        leases = {}
        for text in texts:
            last = self._looks.get(text, _NO_LOOK)
            if last.is_leased and now < last.asked_at + lease_s:
                found[text] = last.changed_by
            else:
                leases[text] = LEASE_MS if may_lease and now < last.asked_at + 2 * lease_s else 0
        if not leases:
            return found
        items = [Item(*self._flag_and_lease(text), (lease_ms,)) for text, lease_ms in leases.items()]
        replies = await self._link.run_each(scripts.LIST_FLAG_LOOK, (FLAG_MS - CHANGE_MS,), items)
        answered_at = monotonic()
        if len(self._looks) > _MOST_REMEMBERED:
            self._looks.clear()
        for text, reply in zip(leases, replies, strict=True):
            if isinstance(reply, Exception):
                found[text] = inf
                continue
            left_ms, is_leased = reply
            found[text] = answered_at + (left_ms - FLAG_MS + CHANGE_MS) / 1000
            self._looks[text] = _Look(now, found[text], bool(is_leased))
        return found

    async def _raise(self, text: bytes) -> None:
        leased_ms = await self._link.run(scripts.LIST_FLAG_RAISE, self._flag_and_lease(text), [FLAG_MS])
        if leased_ms >= 0:
            await asyncio.sleep((leased_ms + 2) / 1000)  # Redis and the event loop each round to a millisecond.

    def _flag_and_lease(self, text: bytes) -> tuple[bytes, bytes]:
        flag = self._keys.list_flag(text)
        return flag, flag + b":lease"
