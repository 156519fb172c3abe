"""Reports on an id that has no record, because its payment is forgotten or not yet counted. They are opaque here."""

import struct
from typing import NamedTuple

from velocheck_state import scripts
from velocheck_state.keys import LONGEST_MS, Keys
from velocheck_state.link import Link

_VERSION = struct.Struct("<I")


class Reported(NamedTuple):
    """`version` is 0 if nothing is stored."""

    version: int = 0
    content: bytes = b""


class Reports:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link, self._keys = link, keys

    async def get(self, record_key: bytes) -> Reported:
        stored = await self._link.call("GET", self._keys.reports(record_key))
        return Reported(_VERSION.unpack_from(stored)[0], stored[_VERSION.size :]) if stored else Reported()

    async def expect_payment(self) -> None:
        """Must come before storing a report that a payment may yet take over, so that counting looks for it."""
        await self._link.call("SET", self._keys.any_reports, 1, "PX", LONGEST_MS)

    async def replace(self, record_key: bytes, version: int, content: bytes, ttl_ms: int) -> bool:
        """Stores the version that follows `version`, unless somebody else has."""
        expected = _VERSION.pack(version) if version else b""
        arguments = [expected, _VERSION.pack(version + 1) + content, b"%d" % ttl_ms]
        return bool(await self._link.run(scripts.REPLACE, [self._keys.reports(record_key)], arguments))
