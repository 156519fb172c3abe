"""Takes into the archive what Redis remembers and the archive lacks, as when it is new or has been restored.

Redis is read in no order, so what is missing is queued in a table, and then added in order of arrival.
"""

import logging
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from hashlib import blake2b

import msgspec
import sqlalchemy as sa

from velocheck.answers import to_json
from velocheck.archive import gaps, lists, scans, schema
from velocheck.archive.database import Database
from velocheck.archive.entries import Entries
from velocheck.archive.repeats import Item, Repeats
from velocheck.archive.statements import get_state, set_state, upsert
from velocheck.archive.writer import Writer
from velocheck.follower.decoding import Decoder
from velocheck.records.codec import Outcome
from velocheck.records.kept import read_kept
from velocheck.records.ledger import facts_in
from velocheck.records.marks import ENTITY, read_mark
from velocheck.records.notes import ErasureNote, ListNote, Note, ReportNote
from velocheck.records.recorded import Recorded
from velocheck.rulesets.active import ActiveRules
from velocheck.threads import in_thread
from velocheck_state import State

_STEP = 1000
_SPAN_US = 60_000_000
"""The entries of one batch get about the same `seq`, so they must have arrived at about the same time."""

log = logging.getLogger(__name__)


class _Request(msgspec.Struct, frozen=True):
    """This is a stored format. Reads must wait for one that `is_urgent`. Its entries begin at `first`, once it adds."""

    id: str
    is_urgent: bool
    first: int | None = None


def _request_in(connection: sa.Connection) -> _Request | None:
    return msgspec.convert(get_state(connection, "intake"), _Request | None)


def ask_for_intake(connection: sa.Connection, is_urgent: bool) -> None:
    """One that is under way starts again."""
    gaps.note_gap(connection)
    earlier = _request_in(connection)
    if is_urgent:  # The archive has gone back in time, and the incidents that it will find again have had their alerts.
        scans.set_alerts_from(connection, None)
    is_urgent = is_urgent or holds_up_copying(connection)
    set_state(connection, "intake", _Request(secrets.token_hex(8), is_urgent, earlier.first if earlier else None))


def holds_up_copying(connection: sa.Connection) -> bool:
    """While the journal waits, readers know that the archive is behind, and the intake's entries lie together."""
    request = _request_in(connection)
    return request is not None and (request.is_urgent or request.first is not None)


class Intake:
    def __init__(
        self,
        database: Database,
        state: State,
        rules: ActiveRules,
        decoder: Decoder,
        writer: Writer,
        place_at: Callable[[int], int],
    ) -> None:
        self._database = database
        self._state = state
        self._rules = rules
        self._decoder = decoder
        self._writer = writer
        self._place_at = place_at
        self._entries = Entries()

    def wanted(self) -> str | None:
        """The id of the intake that has been asked for."""
        with self._database.reading() as connection:
            request = _request_in(connection)
        return request.id if request else None

    def holds_up_copying(self) -> bool:
        with self._database.reading() as connection:
            return holds_up_copying(connection)

    async def steps(self, request_id: str, journal: int, with_lists: bool) -> AsyncIterator[None]:
        for name in sorted(await self._rules.stored_lists()) if with_lists else ():
            async for _ in self.list_steps(name, journal):
                yield
        async for marks in self._state.marks.scan():
            found = (mark for mark in map(read_mark, marks) if mark.field != ENTITY)
            notes = [ErasureNote(mark.until_us // 1000, None, mark.field, mark.until_us, mark=mark) for mark in found]
            await in_thread(self._queue, notes)
            yield
        async for records in self._state.records.scan():
            batch = await self._decoder.decode([record.stored for record in records if record.version], journal)
            events = [item for item in batch.items if isinstance(item, Recorded)]
            reports = [
                note
                for each in events
                for note in _notes(each.claim.id, each.claim.timestamp, each.outcome, each.claim.event_type)
            ]
            await in_thread(self._queue, [*events, *reports])
            yield
        async for keys in self._state.reports.scan():
            kept = [each for key in keys for each in read_kept((await self._state.reports.get(key)).content) if each.id]
            await in_thread(
                self._queue, [note for each in kept for note in _notes(each.id, each.timestamp, each.outcome)]
            )
            yield
        added = 0
        while count := await self._add(request_id, journal):
            added += count
            yield
        async for _ in self._state.reviews.close_all(self._rules.active.timing.remember_ms):
            yield
        await in_thread(self._finish, request_id)
        if added:
            log.info("The archive has taken in %d items that Redis remembered", added)

    async def list_steps(self, name: str, journal: int) -> AsyncIterator[None]:
        """Makes the archive's copy of a list what Redis has. Changes that come later are stamped later."""
        clock = self._rules.active.mode.clock
        stamp = await self._state.lists.stamp(name, clock())
        cursor = None
        while cursor != 0:
            found, cursor = await self._state.lists.scan(name, cursor or 0, _STEP, clock())
            notes = [ListNote(each.added_ms, None, name, each.text, None, each, stamp, journal) for each in found]
            await in_thread(self._set_entries, notes)
            yield
        after = b""
        while page := await in_thread(self._list_page, after):
            after = max(page)
            listed = [note.entry for note in page.values() if note.list == name and note.after and note.entry]
            present = await self._state.lists.get_many(name, listed, clock())
            gone = [text for text, entry in zip(listed, present, strict=True) if entry is None]
            await in_thread(
                self._set_entries, [ListNote(clock(), None, name, each, None, None, stamp, journal) for each in gone]
            )
            yield
        await in_thread(self._note_list, name)

    def lacks_list(self, name: str) -> bool:
        with self._database.reading() as connection:
            return not get_state(connection, f"list {name}")

    def _note_list(self, name: str) -> None:
        with self._database.writing() as connection:
            set_state(connection, f"list {name}", True)

    def _list_page(self, after: bytes) -> dict[bytes, ListNote]:
        with self._database.reading() as connection:
            return lists.page(connection, after, _STEP)

    def _set_entries(self, notes: Sequence[ListNote]) -> None:
        """An entry that is right already keeps the note of who changed it."""
        keys = [lists.key_of(note.list, note.entry) for note in notes]
        with self._database.writing() if notes else self._database.reading() as connection:
            last = lists.last_changes(connection, keys)
            pairs = zip(keys, notes, strict=True)
            lists.apply(connection, [note for key, note in pairs if key not in last or last[key].after != note.after])

    def _queue(self, items: Sequence[Item]) -> None:
        with self._database.reading() as connection:
            repeats = Repeats(connection, self._entries, items)
        if rows := [_queued(item) for item in items if repeats.is_new(item)]:
            with self._database.writing() as connection:
                upsert(connection, schema.intake, rows)

    async def _add(self, request_id: str, journal: int) -> int:
        rows = await in_thread(self._next_queued)
        if not rows:
            return 0
        batch = await self._decoder.decode([row.item for row in rows], journal)
        at_ms = self._place_at(rows[-1].arrived_us // 1000)
        written = await in_thread(self._writer.write, batch, at_ms, partial(_claim, request_id, rows))
        return len(rows) if written else 0

    def _next_queued(self) -> list[sa.Row[int, bytes, bytes]]:
        oldest = sa.select(schema.intake).order_by(*schema.intake.primary_key).limit(_STEP)
        with self._database.reading() as connection:
            rows = connection.execute(oldest).all()
        return [row for row in rows if row.arrived_us < rows[0].arrived_us + _SPAN_US]

    def _finish(self, request_id: str) -> None:
        with self._database.writing() as connection:
            request = _request_in(connection)
            if request is None or request.id != request_id:
                return
            set_state(connection, "intake", None)
            last = get_state(connection, "seq") or 0
            if request.first is not None and request.first <= last:
                set_state(connection, "taken in", [*(get_state(connection, "taken in") or ()), [request.first, last]])
            if request.is_urgent:  # An export may have got beyond this archive's last entry before it was restored.
                set_state(connection, "seq", max(last, self._place_at(self._rules.active.mode.clock()) * 1000))


def _claim(request_id: str, rows: Sequence[sa.Row[int, bytes, bytes]], connection: sa.Connection) -> bool:
    request = _request_in(connection)
    if request is None or request.id != request_id:
        return False
    if request.first is None:
        set_state(connection, "intake", msgspec.structs.replace(request, first=(get_state(connection, "seq") or 0) + 1))
    queue = schema.intake
    within = queue.c.arrived_us.between(rows[0].arrived_us, rows[-1].arrived_us)
    connection.execute(queue.delete().where(within, queue.c.digest.in_([row.digest for row in rows])))
    return True


def _notes(payment_id: str, timestamp: int, outcome: Outcome, event_type: str | None = None) -> list[Note]:
    ledger = outcome.ledger
    return [
        ReportNote.of(report, payment_id, timestamp, facts_in(ledger[:at]), event_type=event_type)
        for at, report in enumerate(ledger)
        if report.id
    ]


def _queued(item: Item) -> dict[str, object]:
    stored = item.record.stored if isinstance(item, Recorded) else to_json(item)
    arrived_us = item.record.arrived_us if isinstance(item, Recorded) else item.at_ms * 1000 + 999
    return {"arrived_us": arrived_us, "digest": blake2b(stored, digest_size=12).digest(), "item": stored}
