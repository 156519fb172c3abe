"""Reports on an id that has no record, because its payment is forgotten or not yet counted. They are opaque here."""

import asyncio
import struct
from collections.abc import AsyncIterator, Sequence
from itertools import compress
from math import inf
from time import monotonic
from typing import NamedTuple

from velocheck_state import scripts
from velocheck_state.constants import LONGEST_MS
from velocheck_state.keys import Keys
from velocheck_state.link import Link, scan_keys

_VERSION = struct.Struct("<I")
_EXPECT_EVERY_S = 60


class Reported(NamedTuple):
    """`version` is 0 if nothing is stored."""

    version: int = 0
    content: bytes = b""


class Reports:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys
        self._expected_at = -inf

    async def get(self, record_key: bytes) -> Reported:
        stored = await self._link.call("GET", self._keys.reports(record_key))
        return Reported(_VERSION.unpack_from(stored)[0], stored[_VERSION.size :]) if stored else Reported()

    async def having(self, record_keys: Sequence[bytes]) -> set[bytes]:
        """Those of these record keys whose ids have reports."""
        keys = list(map(self._keys.reports, record_keys))
        if keys and not self._link.sharded:
            stored = await self._link.call("MGET", *keys)
        else:
            stored = await asyncio.gather(*[self._link.call("GET", key) for key in keys])
        return set(compress(record_keys, stored))

    async def scan(self) -> AsyncIterator[list[bytes]]:
        """The record keys of all the ids that have reports, a few at a time."""
        start = self._keys.reports_start
        async for keys in scan_keys(self._link, start):
            yield [key[len(start) : -1] for key in keys]

    async def expect_payment(self) -> None:
        """Must come before storing a report that a payment may yet take over, so that counting looks for it.

        A cluster always looks. It keeps the key only in case its data moves to one node, and so seldom writes it.
        """
        if not self._link.sharded or monotonic() - self._expected_at > _EXPECT_EVERY_S:
            await self._link.call("SET", self._keys.any_reports, 1, "PX", LONGEST_MS)
            self._expected_at = monotonic()

    async def replace(self, record_key: bytes, version: int, content: bytes, ttl_ms: int | None) -> bool:
        """Stores the version that follows `version`, unless somebody else has. With no `ttl_ms` it keeps its TTL."""
        expected = _VERSION.pack(version) if version else b""
        arguments = [expected, _VERSION.pack(version + 1) + content, b"%d" % ttl_ms if ttl_ms else b""]
        return bool(await self._link.run(scripts.REPLACE, [self._keys.reports(record_key)], arguments))
