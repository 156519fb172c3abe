"""Where the marks of erased values are kept. They are opaque here."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from math import inf
from time import monotonic
from typing import NamedTuple

from velocheck_state import scripts
from velocheck_state.constants import LONGEST_MS
from velocheck_state.keys import REWRITE_DUE, Keys
from velocheck_state.link import Link, scan_keys

IN_USE_S = 0.25
"""Every report on an old payment asks what is in use. On a cluster an answer serves this long, to spare that key."""


class MarksInUse(NamedTuple):
    """The `fields` that have marks, and by its id each secret that keys some. One that is not shared is empty."""

    fields: set[str]
    secrets: dict[str, str]


class MarkStore:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys
        self._in_use = MarksInUse(set(), {})
        self._asked_at = -inf
        self._known_at: dict[frozenset[str], float] = {}
        """When every process is sure to know that a field and a secret are in use."""

    async def in_use(self) -> MarksInUse:
        now = monotonic()
        if self._link.sharded and now < self._asked_at + IN_USE_S:
            return self._in_use
        found = MarksInUse(set(), {})
        flat = await self._link.call("HGETALL", self._keys.marks_in_use)
        for name, value in zip(flat[::2], flat[1::2], strict=True):
            kind, _, which = name.decode().partition(" ")
            if kind == "field":
                found.fields.add(which)
            else:
                found.secrets[which] = value.decode()
        self._in_use = found
        self._asked_at = now
        return found

    async def put(self, digest: str, mark: bytes, until_us: int, ttl_ms: int, in_use: MarksInUse) -> None:
        """A mark of the same value with a later `until_us` stays."""
        pairs = [part for field in in_use.fields for part in (f"field {field}", "")]
        pairs += [part for name, secret in in_use.secrets.items() for part in (f"secret {name}", secret)]
        is_new = await self._link.run(scripts.MARKS_IN_USE, [self._keys.marks_in_use], [ttl_ms, *pairs])
        if self._link.sharded:  # Nobody may miss the mark for not knowing that its field has any.
            names = frozenset(pairs[::2])
            if is_new or names not in self._known_at:
                self._known_at[names] = monotonic() + IN_USE_S
            while (left_s := self._known_at[names] - monotonic()) > 0:
                await asyncio.sleep(left_s)
        await self._link.run(scripts.MARK, [self._keys.marks + digest.encode()], [until_us, mark, ttl_ms])

    async def get_many(self, digests: Sequence[str]) -> list[bytes | None]:
        return await self._read([self._keys.marks + digest.encode() for digest in digests])

    async def scan(self) -> AsyncIterator[list[bytes]]:
        async for keys in scan_keys(self._link, self._keys.marks):
            yield [mark for mark in await self._read(keys) if mark]

    async def ask_for_rewrite(self) -> None:
        await self._link.call("SET", REWRITE_DUE, 1, "PX", LONGEST_MS, "NX")

    async def _read(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return list(await asyncio.gather(*[self._link.call("HGET", key, "mark") for key in keys]))
