"""The record of an id: pending from the moment it is claimed, then final. Claims and outcomes are opaque here."""

import asyncio
import struct
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgpack
import msgspec

from velocheck_state import scripts
from velocheck_state.constants import DAY_MS, FINAL
from velocheck_state.keys import Keys
from velocheck_state.link import Link, scan_keys

PENDING_MS = DAY_MS
"""How long a pending record lasts at least, so that an outage longer than `keep_decisions` does not forget it."""
_HEADER = struct.Struct("<cqI")
_FINAL = struct.Struct("<cqII")
_PENDING = b"\xac"


class Record(msgspec.Struct, gc=False):
    """A pending record has version 0 and no `outcome`. On a cluster its `readings` are kept with the entities.

    The last four fields are not stored. They say whether the call that gave the record also made it, whether there
    were then reports on its id, and when Redis was seen to have it. One that `is_sighted` is empty: its event has not
    been counted, because it may have been counted and forgotten.
    """

    key: bytes
    arrived_us: int
    claim: bytes
    readings: Sequence[Any] = ()
    version: int = 0
    outcome: bytes | None = None
    is_new: bool = False
    has_reports: bool = False
    seen_us: int = 0
    is_sighted: bool = False

    @property
    def arrived_ms(self) -> int:
        return self.arrived_us // 1000

    @property
    def header(self) -> bytes:
        """How the stored record starts, for as long as nobody replaces it."""
        return _HEADER.pack(FINAL if self.version else _PENDING, self.arrived_us, self.version)

    @property
    def stored(self) -> bytes:
        """A final record, as it is stored."""
        return _FINAL.pack(FINAL, self.arrived_us, self.version, len(self.claim)) + self.claim + (self.outcome or b"")

    def successor(self, claim: bytes, outcome: bytes) -> bytes:
        """The next version, as it is stored."""
        return _FINAL.pack(FINAL, self.arrived_us, self.version + 1, len(claim)) + claim + outcome


def read_pending(stored: bytes) -> tuple[bytes, bytes, list[Any]]:
    """The header, the claim and the readings. Lua packs bytes as text, which msgspec would try to decode."""
    return msgpack.unpackb(b"\x93" + stored, raw=True)  # type: ignore[no-any-return]


def arrival_of(stored: bytes) -> int:
    """A record's `arrived_us`. It reads anything without an error."""
    return int.from_bytes(stored[1:9], "little")


def parse_record(key: bytes, stored: bytes, seen_us: int = 0) -> Record:
    if stored.startswith(FINAL):
        _, arrived_us, version, size = _FINAL.unpack_from(stored)
        cut = _FINAL.size + size
        return Record(key, arrived_us, stored[_FINAL.size : cut], version=version, outcome=stored[cut:])
    _, claim, readings = read_pending(stored)
    return Record(key, _HEADER.unpack_from(stored)[1], claim, readings, seen_us=seen_us)


class Records:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys

    async def now_us(self, key: bytes) -> int:
        """The clock of the server that holds this key."""
        now_us, _ = await self._link.run(scripts.RECALL, [key], [])
        return int(now_us)

    async def scan(self) -> AsyncIterator[list[Record]]:
        """Every record, a few at a time and in no order."""
        async for keys in scan_keys(self._link, self._keys.records):
            yield [record for record in await self.get_many(keys) if record]

    async def get(self, key: bytes) -> Record | None:
        now_us, reply = await self._link.run(scripts.RECALL, [key], [])
        return parse_record(key, reply, now_us) if reply else None

    async def get_many(self, keys: Sequence[bytes]) -> list[Record | None]:
        """Cheaper than `get`, but a pending record lacks the `seen_us` that finishing it needs."""
        if keys and not self._link.sharded:
            replies = await self._link.call("MGET", *keys)
        else:
            replies = await asyncio.gather(*[self._link.call("GET", key) for key in keys])
        return [parse_record(key, reply) if reply else None for key, reply in zip(keys, replies, strict=True)]

    async def get_final(self, keys: Sequence[bytes]) -> list[Record | None]:
        """None for a record that is pending or gone."""
        return [record if record and record.version else None for record in await self.get_many(keys)]

    async def get_if_final(self, key: bytes) -> Record | None:
        return (await self.get_final([key]))[0]

    def replace(self, record: Record, successor: bytes, ttl_ms: int | None = None) -> asyncio.Future[int]:
        """Gives 1 if the record was still as it is here, and so was replaced. With no `ttl_ms` it keeps its TTL."""
        return self._link.run(scripts.REPLACE, [record.key], [record.header, successor, ttl_ms or b""])

    def create(self, key: bytes, stored: bytes, ttl_ms: int) -> asyncio.Future[int]:
        """Gives 1 if the id had no record, and now has this one."""
        return self._link.run(scripts.REPLACE, [key], [b"", stored, ttl_ms])
