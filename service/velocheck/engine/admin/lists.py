"""Managed lists, as the API changes them."""

import asyncio

from velocheck.answers import ListEntry, ListPage
from velocheck.engine.outages import needs_redis
from velocheck.engine.parsing import read_field, read_string
from velocheck.engine.records.notes import Notes
from velocheck.engine.rulesets.active import ActiveRules
from velocheck.errors import Problem, bad_field
from velocheck_rules import format_time
from velocheck_state import Entry, Lists

_MAX_SCANS = 50
_LONGEST_MS = 36_500 * 86_400_000


def shown(entry: Entry) -> ListEntry:
    expires = None if entry.due_ms is None else format_time(entry.due_ms)
    return ListEntry(entry.text, format_time(entry.added_ms), expires, entry.rule)


class ManagedLists:
    def __init__(self, lists: Lists, rules: ActiveRules, notes: Notes) -> None:
        self._notes = notes
        self._lists, self._rules, self._clock = lists, rules, rules.active.mode.clock

    @needs_redis
    async def put(self, name: str, entry: str, for_ms: int | None = None, by: str | None = None) -> ListEntry:
        if read_field({"entry": entry}, "entry", read_string) is None:
            raise bad_field("entry", "is empty")
        if for_ms is not None and not 0 < for_ms <= _LONGEST_MS:
            raise bad_field("for", "must be from 1ms to 36500d; leave it out for an entry that stays")
        now = self._clock()
        change = await self._lists.add(self._declared(name), entry, now, now, for_ms)
        await self._notes.list_changed(now, by, name, entry, change)
        assert change.after is not None
        return shown(change.after)

    @needs_redis
    async def get(self, name: str, entry: str) -> ListEntry:
        found = await self._lists.get(self._declared(name), entry, self._clock())
        if found is None:
            raise Problem(404, f"the list {name} has no such entry")
        return shown(found)

    @needs_redis
    async def delete(self, name: str, entry: str, by: str | None = None) -> bool:
        now = self._clock()
        change = await self._lists.delete(self._declared(name), entry, now)
        await self._notes.list_changed(now, by, name, entry, change)
        return change.before is not None

    @needs_redis
    async def restore(self, name: str, text: str, entry: Entry | None) -> bool:
        """Makes a change that the archive has. A live store keeps an entry that it has. Gives whether it did."""
        now, is_replay = self._clock(), self._rules.active.mode.replay
        if name not in self._rules.active.ruleset.managed_lists or (
            not is_replay and await self._lists.get(name, text, now)
        ):
            return False
        await (self._lists.restore(name, entry, now) if entry else self._lists.delete(name, text, now))
        return True

    @needs_redis
    async def page(
        self,
        name: str,
        cursor: str | None = None,
        limit: int = 100,
        rule: str | None = None,
        contains: str | None = None,
    ) -> ListPage:
        """Entries come in no order. A cursor is Redis's own, then the last entry given out of that scan's reply."""
        scan, _, last = (cursor or "0").partition(".")
        try:
            at, after = int(scan), bytes.fromhex(last).decode()
        except ValueError:
            at = -1
        if not 0 <= at < 2**64:
            raise bad_field("cursor", "is not one that this listing gave")
        page: list[ListEntry] = []
        for _ in range(_MAX_SCANS):
            entries, following = await self._lists.scan(self._declared(name), at, 100, self._clock())
            for entry in sorted(entries, key=lambda entry: entry.text):
                if entry.text > after and rule in (None, entry.rule) and (contains or "") in entry.text:
                    if len(page) == limit:
                        return ListPage(page, f"{at}.{after.encode().hex()}")
                    page.append(shown(entry))
                    after = entry.text
            if not following:
                return ListPage(page, None)
            at, after = following, ""
        return ListPage(page, str(at))

    @needs_redis
    async def revoke(self, name: str, rule: str, by: str | None = None) -> int:
        """Deletes what `rule` added, and gives how many entries that was."""

        async def revoke(entry: str) -> bool:
            change = await self._lists.revoke(name, entry, rule, now)
            await self._notes.list_changed(now, by, name, entry, change)
            return change.before is not None and change.after is None

        removed, cursor = 0, 0
        while True:
            now = self._clock()
            entries, cursor = await self._lists.scan(self._declared(name), cursor, 100, now)
            removed += sum(await asyncio.gather(*[revoke(entry.text) for entry in entries if entry.rule == rule]))
            if not cursor:
                return removed

    def _declared(self, name: str) -> str:
        managed = self._rules.active.ruleset.managed_lists
        if name not in managed:
            raise Problem(404, f"no such managed list is declared (declared: {', '.join(sorted(managed)) or 'none'})")
        return name
