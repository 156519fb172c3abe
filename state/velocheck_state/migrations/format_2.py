"""What releases 1 and 2 left: a cluster's one pending set, and fences of erasure that stand for years."""

import asyncio
from collections.abc import AsyncIterator

from velocheck_state import scripts
from velocheck_state.constants import DAY_MS, ERASED_SUFFIX, ID_CHARS, LONGEST_MS, REVIEW_MS
from velocheck_state.decisions.records import Record, Records
from velocheck_state.keys import Keys, fence_of
from velocheck_state.link import Link, scan_keys

_STEP = 200


async def empty_pending_set(link: Link, keys: Keys) -> None:
    """A cluster had one sorted set of the records that were pending, or final and yet to be logged and journalled.

    The head takes them over. An entry whose score is negative had been logged.
    """
    earlier = b"%b:{%b}" % (keys.pending, keys.log)
    while entries := await link.call("ZRANGEBYSCORE", earlier, 0, "+inf", "LIMIT", 0, _STEP):
        records = await Records(link, keys).get_many([keys.records + entry[:ID_CHARS] for entry in entries])
        for entry, record in zip(entries, records, strict=True):
            if record and entry.endswith(b":%d" % record.arrived_us):
                await _take_over(link, keys, earlier, entry, record)
        await link.call("ZREM", earlier, *entries)
    await link.call("DEL", earlier)


async def _take_over(link: Link, keys: Keys, earlier: bytes, entry: bytes, record: Record) -> None:
    if not record.version:
        await asyncio.gather(
            link.call("SADD", keys.pending, entry[:ID_CHARS]),
            link.call("PEXPIRE", keys.pending, LONGEST_MS),
            link.call("ZREM", keys.reviews, entry[:ID_CHARS]),  # Finishing it will queue it, in another part.
        )
        return
    ttl_ms = await link.call("PTTL", record.key)
    if ttl_ms > REVIEW_MS - 30 * DAY_MS:  # Only a review lives so long, and it may not have been queued.
        await asyncio.gather(
            link.call("ZADD", keys.reviews, record.arrived_us, entry[:ID_CHARS]),
            link.call("PEXPIRE", keys.reviews, REVIEW_MS),
        )
    await link.run(scripts.MIGRATE_FINAL, [earlier, keys.log, keys.journal], [entry, record.stored, max(1, ttl_ms)])


class LongFences:
    """They lie under the entity's unkeyed digest."""

    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._entities = keys.prefix + b"{"
        self._flag = keys.prefix + b"long-fences"

    async def expect(self) -> None:
        await self._link.call("SET", self._flag, 1, "PX", LONGEST_MS)

    async def may_remain(self) -> bool:
        return bool(await self._link.call("EXISTS", self._flag))

    async def are_gone(self) -> None:
        await self._link.call("DEL", self._flag)

    async def longer_than(self, ttl_ms: int) -> AsyncIterator[tuple[bytes, int]]:
        """Each one's entity, and the time until which it is erased."""
        async for keys in scan_keys(self._link, self._entities):
            for fence in (key for key in keys if key.endswith(b"}" + ERASED_SUFFIX)):
                left_ms, until_us = await asyncio.gather(self._link.call("PTTL", fence), self._link.call("GET", fence))
                if until_us and left_ms > ttl_ms:
                    yield fence.removesuffix(ERASED_SUFFIX), int(until_us)

    async def shorten(self, entity: bytes, ttl_ms: int) -> None:
        await self._link.call("PEXPIRE", fence_of(entity), ttl_ms)
