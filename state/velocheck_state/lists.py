"""Managed lists. An entry ends twice over: by event time for transactions, and by the wall clock in storage."""

import math
import struct
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

from velocheck_state import scripts
from velocheck_state.constants import LIST_TIMES, NOTE_MARK, STAMP_SUFFIX
from velocheck_state.keys import Keys, with_guard
from velocheck_state.link import Link
from velocheck_state.list_flags import ListFlags
from velocheck_state.list_lookups import ListLookups

_TIMES = struct.Struct("<ddd")
_UNFLAGGED = ("stamp", "put if")
"""The first changes no entry. The second is for quick rules, which no payment looks up."""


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
    """`stamp` is about Redis's clock in microseconds, and puts the changes of one list in order."""

    before: Entry | None
    after: Entry | None
    stamp: int


def is_listed(packed: bytes, t: int, now_ms: int) -> bool:
    if not packed:
        return False
    due, until, _ = _TIMES.unpack_from(packed)
    return bool(t < until and now_ms < due)


def due_in(packed: bytes) -> int | None:
    due = _TIMES.unpack_from(packed)[0]
    return None if due == math.inf else int(due)


def added_in(packed: bytes) -> int:
    return int(_TIMES.unpack_from(packed)[2])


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


def _packed(entry: Entry | None) -> bytes:
    if entry is None:
        return b""
    until = math.inf if entry.until_ms is None else entry.until_ms
    return _TIMES.pack(entry.due_ms or math.inf, until, entry.added_ms) + _author(entry.rule, entry.note)


class Lists:
    def __init__(self, link: Link, keys: Keys, slack_ms: int = 0) -> None:
        self._link = link
        self._keys = keys
        self._slack_ms = slack_ms
        self._flags = ListFlags(link, keys)
        self.lookups = ListLookups(link, keys, self._flags)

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

    async def put_if(self, name: str, text: str, note: str, now_ms: int, for_ms: int | None, head: int) -> Change:
        """Puts the entry only if nothing in the list has changed since its feed had this head."""
        due_ms = None if for_ms is None else now_ms + for_ms
        packed = _packed(Entry(text, now_ms, due_ms, due_ms, None, note))
        return await self._change(name, "put if", text, packed, now_ms, feed_stamp=head)

    async def replay(self, name: str, entry: Entry, now_ms: int) -> Change:
        """Puts back an entry as it once was, so that only its event time ends it."""
        due_ms = None if entry.due_ms is None else now_ms + self._slack_ms
        return await self._change(name, "put", entry.text, _packed(replace(entry, due_ms=due_ms)), now_ms)

    async def swap(
        self, name: str, text: str, expected: Entry | None, entry: Entry | None, feed_stamp: int, now_ms: int
    ) -> bool:
        """Makes the entry so, or deletes it, if it is as `expected` since the stamp. Gives whether it changed."""
        change = await self._change(name, "swap", text, _packed(entry), now_ms, _packed(expected), feed_stamp)
        return change.before != change.after

    async def replace(self, name: str, text: str, expected: Entry | None, entry: Entry | None, now_ms: int) -> Change:
        """Makes the entry so, or deletes it, only if it is as `expected`. If it was, that is the change's `before`."""
        return await self._change(name, "replace", text, _packed(entry), now_ms, _packed(expected))

    async def put_back(self, name: str, text: str, packed: bytes, feed_stamp: int, now_ms: int) -> Change:
        """Puts back a lost entry from a copy that has come to this stamp, unless Redis knows something newer of it."""
        return await self._change(name, "put back", text, packed, now_ms, b"%d" % feed_stamp)

    async def stamp(self, name: str, now_ms: int) -> int:
        """A stamp that is after every change so far, and before every later one."""
        return (await self._change(name, "stamp", "", b"", now_ms)).stamp

    async def last_stamp(self, name: str) -> int:
        return int(await self._link.call("GET", self._keys.managed_list(name) + STAMP_SUFFIX) or 0)

    async def get_many(self, name: str, texts: Sequence[str], now_ms: int) -> list[Entry | None]:
        values = await self._link.call("HMGET", self._keys.managed_list(name), *texts) if texts else []
        return [_entry(text, packed, now_ms) for text, packed in zip(texts, values, strict=True)]

    async def get(self, name: str, text: str, now_ms: int) -> Entry | None:
        return _entry(text, await self._link.call("HGET", self._keys.managed_list(name), text), now_ms)

    async def get_for_rule(self, name: str, text: str, now_ms: int) -> Entry | None:
        """As `get`, but on a cluster it spares the list's primary."""
        if not self._link.sharded:
            return await self.get(name, text, now_ms)
        question = (self._keys.managed_list(name), text.encode())
        reading = (await self.lookups.read([question], may_lease=True))[question]
        if isinstance(reading, Exception):
            raise reading
        return _entry(text, reading[0], now_ms)

    async def delete(self, name: str, text: str, now_ms: int) -> Change:
        return await self._change(name, "delete", text, b"", now_ms)

    async def scan(self, name: str, cursor: int, count: int, now_ms: int) -> tuple[list[Entry], int]:
        """About `count` entries, in no order, and the next cursor, which is 0 at the end."""
        following, flat = await self._link.call("HSCAN", self._keys.managed_list(name), cursor, "COUNT", count)
        entries = (_entry(text.decode(), packed, now_ms) for text, packed in zip(flat[::2], flat[1::2], strict=True))
        return [entry for entry in entries if entry], int(following)

    async def whole(self, name: str, now_ms: int) -> list[Entry]:
        """For a list that is known to be short."""
        flat = await self._link.call("HGETALL", self._keys.managed_list(name))
        entries = (_entry(text.decode(), packed, now_ms) for text, packed in zip(flat[::2], flat[1::2], strict=True))
        return [entry for entry in entries if entry]

    async def count(self, name: str, now_ms: int) -> int:
        return int(await self._link.call("ZCOUNT", self._schedule(name), f"({now_ms}", "+inf"))

    async def in_order(self, name: str, start: int, count: int, now_ms: int) -> list[Entry | None]:
        """Those from place `start`, by expiry and then by text. One that has just been deleted is None."""
        start += await self._link.call("ZCOUNT", self._schedule(name), "-inf", now_ms)
        texts = await self._link.call("ZRANGE", self._schedule(name), start, start + count - 1)
        return await self.get_many(name, [text.decode() for text in texts], now_ms)

    async def revoke(self, name: str, text: str, rule: str, now_ms: int) -> Change:
        """Deletes an entry, if it is still the one that `rule` added."""
        return await self._change(name, "revoke", text, rule.encode(), now_ms)

    def _schedule(self, name: str) -> bytes:
        """lua/list_change.lua makes the same name."""
        return self._keys.managed_list(name) + b":due"

    async def _change(
        self, name: str, mode: str, text: str, value: bytes, now_ms: int, expected: bytes = b"", feed_stamp: int = 0
    ) -> Change:
        keys = with_guard(self._keys.managed_list(name))
        async with nullcontext() if mode in _UNFLAGGED else self._flags.changing(text.encode()):
            before, after, stamp = await self._link.run(
                scripts.LIST_CHANGE, keys, [mode, text, value, now_ms, expected, feed_stamp]
            )
        return Change(_entry(text, before, now_ms), _entry(text, after, now_ms), stamp)
