"""Who has which payment open in the console: a sorted set of opaque members, scored by when each lapses."""

import asyncio

from velocheck_state.keys import Keys
from velocheck_state.link import Link

LAPSE_MS = 12_000
MAX_VIEWERS = 500


class Viewers:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link, self._key = link, keys.viewers

    async def renew(self, member: bytes, now_ms: int) -> None:
        await asyncio.gather(
            self._link.call("ZADD", self._key, now_ms + LAPSE_MS, member),
            self._link.call("ZREMRANGEBYSCORE", self._key, 0, now_ms),
            self._link.call("ZREMRANGEBYRANK", self._key, 0, -MAX_VIEWERS - 1),
            self._link.call("PEXPIRE", self._key, LAPSE_MS),
        )

    async def leave(self, member: bytes) -> None:
        await self._link.call("ZREM", self._key, member)

    async def present(self, now_ms: int) -> list[bytes]:
        return list(await self._link.call("ZRANGEBYSCORE", self._key, f"({now_ms}", "+inf"))
