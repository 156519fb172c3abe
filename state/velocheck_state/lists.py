"""Managed lists. An entry ends twice over: by event time for transactions, and by the wall clock in storage."""

import math
import struct
from dataclasses import dataclass
from typing import NamedTuple

from velocheck_state import scripts
from velocheck_state.constants import LIST_TIMES, NOTE_MARK
from velocheck_state.keys import Keys, with_guard
from velocheck_state.link import Link

_TIMES = struct.Struct("<ddd")


@dataclass(frozen=True)
class Entry:
    """It is stored until `due_ms` by the clock, and holds for events before `until_ms`. Both are None if it stays.

    A managed table is a list whose entries are its keys, each with its row as the `note`.
    """

    text: str
    added_ms: int
    due_ms: int | None
    until_ms: int | None
    rule: str | None
    note: str | None = None


class Change(NamedTuple):
    before: Entry | None
    after: Entry | None


def is_listed(packed: bytes, t: int, now_ms: int) -> bool:
    if not packed:
        return False
    due, until, _ = _TIMES.unpack_from(packed)
    return bool(t < until and now_ms < due)


def _entry(text: str, packed: bytes | None, now_ms: int) -> Entry | None:
    if not packed:
        return None
    due, until, added = _TIMES.unpack_from(packed)
    due_ms, until_ms = (None, None) if due == math.inf else (int(due), int(until))
    rule = packed[LIST_TIMES:].partition(NOTE_MARK)[0].decode() or None
    return Entry(text, int(added), due_ms, until_ms, rule, note_in(packed)) if now_ms < due else None


def note_in(packed: bytes) -> str | None:
    return packed[LIST_TIMES:].partition(NOTE_MARK)[2].decode() or None


def _author(rule: str | None, note: str | None) -> bytes:
    return NOTE_MARK + note.encode() if note else (rule or "").encode()


class Lists:
    def __init__(self, link: Link, keys: Keys, slack_ms: int = 0) -> None:
        self._link, self._keys, self._slack_ms = link, keys, slack_ms

    async def add(
        self,
        name: str,
        text: str,
        now_ms: int,
        t: int,
        for_ms: int | None,
        rule: str | None = None,
        note: str | None = None,
        keep_longer: bool = False,
    ) -> Change:
        """Lists `text` for `for_ms` from event time `t`. A rule's addition never shortens an entry that is there."""
        length = math.inf if for_ms is None else for_ms
        packed = _TIMES.pack(max(t, now_ms) + length + self._slack_ms, t + length, now_ms) + _author(rule, note)
        return await self._change(name, "extend" if rule or keep_longer else "put", text, packed, now_ms)

    async def restore(self, name: str, entry: Entry, now_ms: int) -> Change:
        """Puts back an entry as it once was. In a replay, only its event time ends it."""
        due = math.inf if entry.due_ms is None else now_ms + self._slack_ms if self._slack_ms else entry.due_ms
        packed = _TIMES.pack(due, entry.until_ms or math.inf, entry.added_ms) + _author(entry.rule, entry.note)
        return await self._change(name, "put", entry.text, packed, now_ms)

    async def get(self, name: str, text: str, now_ms: int) -> Entry | None:
        return _entry(text, await self._link.call("HGET", self._keys.managed_list(name), text), now_ms)

    async def delete(self, name: str, text: str, now_ms: int) -> Change:
        return await self._change(name, "delete", text, b"", now_ms)

    async def scan(self, name: str, cursor: int, count: int, now_ms: int) -> tuple[list[Entry], int]:
        """About `count` entries, in no order, and the next cursor, which is 0 at the end."""
        following, flat = await self._link.call("HSCAN", self._keys.managed_list(name), cursor, "COUNT", count)
        entries = (_entry(text.decode(), packed, now_ms) for text, packed in zip(flat[::2], flat[1::2], strict=True))
        return [entry for entry in entries if entry], int(following)

    async def count(self, name: str, now_ms: int) -> int:
        return int(await self._link.call("ZCOUNT", self._schedule(name), f"({now_ms}", "+inf"))

    async def in_order(self, name: str, start: int, count: int, now_ms: int) -> list[Entry | None]:
        """Those from place `start`, by expiry and then by text. One that has just been deleted is None."""
        start += await self._link.call("ZCOUNT", self._schedule(name), "-inf", now_ms)
        texts = await self._link.call("ZRANGE", self._schedule(name), start, start + count - 1)
        values = await self._link.call("HMGET", self._keys.managed_list(name), *texts) if texts else []
        return [_entry(text.decode(), packed, now_ms) for text, packed in zip(texts, values, strict=True)]

    async def revoke(self, name: str, text: str, rule: str, now_ms: int) -> Change:
        """Deletes an entry, if it is still the one that `rule` added."""
        return await self._change(name, "revoke", text, rule.encode(), now_ms)

    def _schedule(self, name: str) -> bytes:
        """lua/list_change.lua makes the same name."""
        return self._keys.managed_list(name) + b":due"

    async def _change(self, name: str, mode: str, text: str, value: bytes, now_ms: int) -> Change:
        keys = with_guard(self._keys.managed_list(name))
        before, after = await self._link.run(scripts.LIST_CHANGE, keys, [mode, text, value, now_ms])
        return Change(_entry(text, before, now_ms), _entry(text, after, now_ms))
