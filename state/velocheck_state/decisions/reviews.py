"""The review queue, and the records that outlive `keep_decisions` because of it."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from velocheck_state.constants import DAY_MS, ID_CHARS, REVIEW_MS
from velocheck_state.keys import Keys
from velocheck_state.link import Link
from velocheck_state.link.base import Argument
from velocheck_state.parts import Parts

REVIEW_CAP = 10_000
_STEP = 100
_DROPPED_MS = 7 * DAY_MS


class Waiting(NamedTuple):
    key: bytes
    arrived_us: int


class Reviews:
    """Decisions that wait for a person, by time of arrival. Their records stay for as long as they wait.

    Each waits in the queue of the part that it was finished in. One that is opened again waits in the head's.
    """

    def __init__(self, link: Link, keys: Keys, parts: Parts) -> None:
        self._link = link
        self._keys = keys
        self._parts = parts

    async def close(self, key: bytes, remember_ms: int) -> None:
        """Takes a decision off the queue. It is remembered from now on, so that its verdict can still be corrected."""
        if any(await self._in_each("ZSCORE", key[-ID_CHARS:])):
            await self._link.call("PEXPIRE", key, remember_ms)
            await self.remove(key)

    async def close_all(self, remember_ms: int) -> AsyncIterator[None]:
        """Empties the queue a step at a time, once an archive has its reviews."""
        while waiting := await self.page(0, _STEP):
            await asyncio.gather(*[self.close(each.key, remember_ms) for each in waiting])
            yield

    async def reopen(self, key: bytes, arrived_us: int) -> None:
        await self._link.call("PEXPIRE", key, REVIEW_MS)
        if not any(await self._in_each("ZSCORE", key[-ID_CHARS:])):
            await asyncio.gather(
                self._link.call("ZADD", self._keys.reviews, arrived_us, key[-ID_CHARS:]),
                self._link.call("PEXPIRE", self._keys.reviews, REVIEW_MS),
            )

    async def remove(self, key: bytes) -> int:
        return int(any(await self._in_each("ZREM", key[-ID_CHARS:])))

    async def note_dropped(self, count: int) -> None:
        await asyncio.gather(
            self._link.call("INCRBY", self._keys.reviews_dropped, count),
            self._link.call("PEXPIRE", self._keys.reviews_dropped, _DROPPED_MS),
        )

    async def dropped(self) -> int:
        """How many have been dropped since there was last a week without any."""
        return int(await self._link.call("GET", self._keys.reviews_dropped) or 0)

    async def count(self) -> int:
        return sum(await self._in_each("ZCARD"))

    async def oldest_us(self) -> int | None:
        return next((waiting.arrived_us for waiting in await self.page(0, 1)), None)

    async def page(self, after_us: int, limit: int) -> list[Waiting]:
        """Oldest first."""
        return await self._oldest(f"({after_us}", "+inf", limit)

    async def trim(self, now_ms: int, remember_ms: int) -> int:
        """Drops the oldest beyond the cap, and gives how many. One that would be remembered anyway stays."""
        excess = await self.count() - REVIEW_CAP
        if excess <= 0:
            return 0
        oldest = await self._oldest("-inf", (now_ms - remember_ms) * 1000, min(excess, REVIEW_CAP))

        async def drop(key: bytes) -> int:
            await self._link.call("UNLINK", key)
            return await self.remove(key)

        dropped = 0
        for at in range(0, len(oldest), _STEP):
            dropped += sum(await asyncio.gather(*[drop(waiting.key) for waiting in oldest[at : at + _STEP]]))
        return dropped

    async def _oldest(self, low: Argument, high: Argument, limit: int) -> list[Waiting]:
        found = [
            Waiting(self._keys.records + name, int(float(arrived)))
            for flat in await self._in_each("ZRANGE", low, high, "BYSCORE", "LIMIT", 0, limit, "WITHSCORES")
            for name, arrived in zip(flat[::2], flat[1::2], strict=True)
        ]
        return sorted(found, key=lambda waiting: waiting.arrived_us)[:limit]

    async def _in_each(self, command: str, *args: Argument) -> list[Any]:
        parts = await self._parts.all()
        return await asyncio.gather(*[self._link.call(command, part.reviews, *args) for part in parts.values()])
