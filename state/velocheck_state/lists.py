"""Managed lists. An entry ends twice over: by event time for transactions, and by the wall clock in storage."""

import asyncio
import math
import struct
from dataclasses import dataclass
from typing import Any

from velocheck_state import scripts
from velocheck_state.constants import LIST_TIMES
from velocheck_state.keys import Keys, with_guard
from velocheck_state.link import Link

_TIMES = struct.Struct("<ddd")


@dataclass(frozen=True)
class Entry:
    """`due_ms` is None for an entry that stays."""

    text: str
    added_ms: int
    due_ms: int | None
    rule: str | None


def is_listed(packed: bytes, t: int, now_ms: int) -> bool:
    if not packed:
        return False
    due, until, _ = _TIMES.unpack_from(packed)
    return bool(t < until and now_ms < due)


def _entry(text: str, packed: bytes | None, now_ms: int) -> Entry | None:
    if not packed:
        return None
    due, _, added = _TIMES.unpack_from(packed)
    rule = packed[LIST_TIMES:].decode() or None
    return Entry(text, int(added), None if due == math.inf else int(due), rule) if now_ms < due else None


class Lists:
    def __init__(self, link: Link, keys: Keys, slack_ms: int = 0) -> None:
        self._link, self._keys, self._slack_ms = link, keys, slack_ms

    def add(
        self, name: str, text: str, now_ms: int, t: int, for_ms: int | None, rule: str | None = None
    ) -> asyncio.Future[Any]:
        """Lists `text` for `for_ms` from event time `t`. A rule's addition never shortens an entry that is there."""
        length = math.inf if for_ms is None else for_ms
        packed = _TIMES.pack(max(t, now_ms) + length + self._slack_ms, t + length, now_ms) + (rule or "").encode()
        return self._change(name, "extend" if rule else "put", text, packed, now_ms)

    async def get(self, name: str, text: str, now_ms: int) -> Entry | None:
        return _entry(text, await self._link.call("HGET", self._keys.managed_list(name), text), now_ms)

    async def delete(self, name: str, text: str, now_ms: int) -> bool:
        return bool(await self._change(name, "delete", text, b"", now_ms))

    async def scan(self, name: str, cursor: int, count: int, now_ms: int) -> tuple[list[Entry], int]:
        """About `count` entries, in no order, and the next cursor, which is 0 at the end."""
        following, flat = await self._link.call("HSCAN", self._keys.managed_list(name), cursor, "COUNT", count)
        entries = (_entry(text.decode(), packed, now_ms) for text, packed in zip(flat[::2], flat[1::2], strict=True))
        return [entry for entry in entries if entry], int(following)

    async def revoke(self, name: str, rule: str, now_ms: int) -> int:
        """Deletes what `rule` added, and returns how many entries that was."""
        removed, cursor = 0, 0
        while True:
            entries, cursor = await self.scan(name, cursor, 100, now_ms)
            changes = [self._change(name, "revoke", e.text, rule.encode(), now_ms) for e in entries if e.rule == rule]
            removed += sum(await asyncio.gather(*changes))
            if not cursor:
                return removed

    def _change(self, name: str, mode: str, text: str, value: bytes, now_ms: int) -> asyncio.Future[Any]:
        keys = with_guard(self._keys.managed_list(name))
        return self._link.run(scripts.LIST_CHANGE, keys, [mode, text, value, now_ms])
