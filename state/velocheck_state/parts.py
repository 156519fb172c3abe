"""The parts of a namespace. Each has a pending set, a journal, a log and a review queue.

One node has only the head. A cluster has a part on each primary too, named by a hash tag, and a script that writes a
record uses whichever lies where it runs (lua/lib/parts.lua). Slots move, so a primary may come to have several, or
none until it is given one. A part is listed before it is used, and is never taken off the list, so readers miss none.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Iterable, Sequence
from itertools import count
from typing import Any

from velocheck_state import scripts
from velocheck_state.constants import LONGEST_MS, NO_PART
from velocheck_state.keys import HEAD, Keys, Part
from velocheck_state.link import Item, Link, ReplyError, Script, Unavailable, slot_of
from velocheck_state.link.base import Argument

_MOST_TRIES = 4


def name_in(slots: Sequence[int]) -> str:
    """The first name whose hash tag lies in one of these slots, which are in order."""
    return next(name for name in map(str, count()) if _lies_in(slots, name))


def _lies_in(slots: Sequence[int], name: str) -> bool:
    slot = slot_of(name)
    at = bisect_left(slots, slot)
    return at < len(slots) and slots[at] == slot


def _lacks_a_part(reply: object) -> bool:
    return isinstance(reply, ReplyError) and str(reply).startswith(NO_PART)


class Parts:
    """`names` are those beside the head that this process knows of."""

    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys
        self._adding = asyncio.Lock()
        self._tags = b""
        self.names: list[str] = []

    @property
    def known(self) -> dict[str, Part]:
        return {name: self._keys.part(name) for name in (HEAD, *self.names)}

    async def all(self) -> dict[str, Part]:
        """Every part that has been written to. This writes nothing."""
        if self._link.sharded:
            self.learn(await self._link.call("SMEMBERS", self._keys.parts))
        return self.known

    def learn(self, listed: Iterable[bytes]) -> None:
        self.names = sorted({*self.names, *map(bytes.decode, listed)}, key=int)
        self._tags = "".join(f"{{{name}}}" for name in self.names).encode()

    async def tend(self, wanted: Sequence[str] = ()) -> None:
        """Lists the known parts again, in case Redis has lost the list, and gives each primary one if it has none."""
        if not self._link.sharded:
            return
        held = (primary.slots for primary in self._link.primaries if primary.slots)
        bare = [slots for slots in held if not any(_lies_in(slots, name) for name in self.names)]
        added = [*map(name_in, bare), *wanted]
        arguments: list[Argument] = [LONGEST_MS, len(self.names), *self.names, *added]
        self.learn(await self._link.run(scripts.PARTS, [self._keys.parts], arguments))

    def run_each(self, script: Script, preamble: Sequence[Argument], items: Sequence[Item]) -> Awaitable[list[Any]]:
        """As the link's, for a script that first takes the parts. The result must be awaited."""
        return self._send_again(script, preamble, items, self._tags, self._send(script, preamble, items))

    def _send(self, script: Script, preamble: Sequence[Argument], items: Sequence[Item]) -> Awaitable[list[Any]]:
        return self._link.run_each(script, (self._keys.prefix, self._tags, *preamble), items)

    async def _send_again(
        self,
        script: Script,
        preamble: Sequence[Argument],
        items: Sequence[Item],
        tried: bytes,
        call: Awaitable[list[Any]],
    ) -> list[Any]:
        """The items whose primary had no part go again, once it has been given one."""
        replies = await call
        for _ in range(_MOST_TRIES):
            ats = [at for at, reply in enumerate(replies) if _lacks_a_part(reply)]
            if not ats:
                break
            try:
                await self._add_beside(items[ats[0]].key, tried)
            except (Unavailable, ReplyError):  # Those items keep their error, and the others their results.
                break
            tried = self._tags
            for at, reply in zip(ats, await self._send(script, preamble, [items[at] for at in ats]), strict=True):
                replies[at] = reply
        return replies

    async def _add_beside(self, key: bytes, tried: bytes) -> None:
        """The link may not know yet which slots have moved, but a key's own slot is on its primary."""
        async with self._adding:
            if self._tags == tried:
                await self.tend()
            if self._tags == tried:
                await self.tend([name_in([slot_of(key)])])
