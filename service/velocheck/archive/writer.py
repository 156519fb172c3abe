"""Writes a batch of items as entries, with all that is derived from them, in one transaction."""

import logging
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from velocheck.answers import to_json
from velocheck.archive import gaps, imports, incidents, index, lists, marks, model_files, outbox, retention, schema
from velocheck.archive.database import FAILURES, Database, cause, is_about_a_row
from velocheck.archive.entries import Entries, first_seq_at, short_id_of
from velocheck.archive.repeats import Item, Repeats
from velocheck.archive.rows import decision_term, hit_row, later_terms, terms_of_events, terms_of_fields, terms_of_note
from velocheck.archive.schema import WEEK_US, Kind
from velocheck.archive.statements import get_state, insert_many, set_state, upsert
from velocheck.records.codec import Claim
from velocheck.records.description import Description
from velocheck.records.marks import Secret
from velocheck.records.notes import DismissalNote, ErasureNote, ListNote, Note, ReportNote, SetupNote
from velocheck.records.recorded import Recorded
from velocheck_rules import DAY_MS

SET_ASIDE_MS = 30 * DAY_MS
_DECISION = int(Kind.DECISION)
_CHANGE = int(Kind.CHANGE)

log = logging.getLogger(__name__)


class Batch(NamedTuple):
    """`unreadable` are items as the journal had them, each with the reason why it could not be read.

    Only a batch that `is_news` raises alerts. What the archive takes in again after a loss has raised them before.
    `model_files` are those that the descriptions name: each one's digest, and its content if that could be found.
    """

    items: Sequence[Item]
    descriptions: Sequence[Description] = ()
    unreadable: Sequence[tuple[bytes, str]] = ()
    is_news: bool = False
    model_files: Sequence[tuple[str, bytes | None]] = ()


class Written(NamedTuple):
    """The entries have each `seq` from `first` to `last`."""

    first: int
    last: int
    set_aside: int


class Writer:
    """`secrets` read the marks of erasure. `remember_ms` gives how long Redis should remember an id."""

    def __init__(
        self, database: Database, secrets: Sequence[Secret] = (), remember_ms: Callable[[], int] = lambda: 0
    ) -> None:
        self._remember_ms = remember_ms
        self._database = database
        self._secrets = secrets
        self._entries = Entries()

    def write(self, batch: Batch, at_ms: int, claim: Callable[[sa.Connection], bool]) -> Written | None:
        """`claim` notes that the batch is taken, in the same transaction. If it gives False, nothing is written."""
        try:
            return self._write(batch, at_ms, claim, is_wary=False)
        except Exception as error:
            if not _blames_an_item(error):
                raise
        return self._write(batch, at_ms, claim, is_wary=True)

    def _write(self, batch: Batch, at_ms: int, claim: Callable[[sa.Connection], bool], is_wary: bool) -> Written | None:
        with self._database.writing() as connection:
            if not claim(connection):
                return None
            self._describe(connection, batch.descriptions)
            first = (get_state(connection, "seq") or 0) + 1
            refused = list(batch.unreadable)
            if is_wary:
                refused += self._add_warily(connection, batch.items, at_ms, batch.is_news)
            else:
                self._add(connection, batch.items, at_ms, batch.is_news)
            _set_aside(connection, refused, at_ms)
            last = get_state(connection, "seq") or 0
            model_files.keep(connection, batch.model_files, max(at_ms, last // 1000))
        for _, why in refused:
            log.error("The archive has set aside an item that it cannot take, in its table set_aside: %s", why)
        return Written(first, last, len(refused))

    def _describe(self, connection: sa.Connection, descriptions: Sequence[Description]) -> None:
        rulesets = schema.rulesets
        wanted = sa.select(rulesets.c.id).where(rulesets.c.id.in_([each.id for each in descriptions]))
        present = set(connection.scalars(wanted)) if descriptions else ()
        missing = [{"id": each.id, "description": each.encode()} for each in descriptions if each.id not in present]
        upsert(connection, rulesets, missing)

    def _add_warily(
        self, connection: sa.Connection, items: Sequence[Item], at_ms: int, is_news: bool
    ) -> list[tuple[bytes, str]]:
        """Halves the items until it has found those that are refused, and gives them."""
        try:
            with connection.begin_nested():
                self._add(connection, items, at_ms, is_news)
        except Exception as error:
            if not (items and _blames_an_item(error)):
                raise
            if len(items) > 1:
                halves = (items[: len(items) // 2], items[len(items) // 2 :])
                return [each for half in halves for each in self._add_warily(connection, half, at_ms, is_news)]
            (item,) = items
            # A driver's first line holds no value, which cannot be said of any other message.
            why = cause(error) if isinstance(error, FAILURES) else type(error).__name__
            return [(item.record.stored if isinstance(item, Recorded) else to_json(item), why)]
        return []

    def _add(self, connection: sa.Connection, items: Sequence[Item], at_ms: int, is_news: bool) -> None:
        repeats = Repeats(connection, self._entries, items, self._remember_ms())
        new = [pair for pair in zip(items, repeats.short_ids, strict=True) if _is_new(connection, repeats, pair[0])]
        if repeats.superseded:
            imports.remove(connection, [each for each in repeats.superseded if each.seq])
            new = [pair for pair in new if not any(pair[0] is each for each in repeats.superseded)]
        if not new:
            return
        first = _take_places(connection, len(new), at_ms)
        items = [item for item, _ in new]
        events = [item for item in items if isinstance(item, Recorded)]
        notes = {seq: item for seq, item in enumerate(items, first) if not isinstance(item, Recorded)}
        rows = [_entry(seq, item, short_id) for seq, (item, short_id) in enumerate(new, first)]
        terms = terms_of_events(events)
        for seq, note in notes.items():
            terms.insert(seq - first, self._terms_of_note(connection, note))
        insert_many(connection, schema.entries, rows)
        index.add_terms(connection, first, terms)
        index.add_spans(connection, [(row[0], row[1], row[3] == _DECISION) for row in rows if row[3] != _CHANGE])

        if is_news:
            outbox.add_hits(connection, enumerate(items, first))
        for seq, note in notes.items():
            if isinstance(note, DismissalNote):
                incidents.dismiss(connection, note.incident, seq)

        insert_many(connection, schema.hits, list(filter(None, map(hit_row, events))))
        imports.add(connection, events)
        reports = [note for note in notes.values() if isinstance(note, ReportNote)]
        self._relabel(
            connection,
            [each for each in events if each.claim.id in repeats.reported] if repeats.reported else [],
            [each for each in reports if "fraud" in each.facts or "decision" in each.facts],
        )
        lists.apply(connection, [note for note in notes.values() if isinstance(note, ListNote)])
        for erasure in (note for note in notes.values() if isinstance(note, ErasureNote)):
            _add_erasure(connection, erasure)
        received_us = [event.received_us for event in events]
        received_us += [(report.timestamp if report.claim else report.at_ms) * 1000 for report in reports]
        marks.reopen(connection, min(received_us, default=first), terms, self._secrets)

    def _terms_of_note(self, connection: sa.Connection, note: Note) -> list[int]:
        if isinstance(note, ReportNote) and note.claim:
            sent = self._entries.made_by(connection, note.claim.ruleset).named(note.claim.row)
            return terms_of_note(note) + terms_of_fields(sent)
        return terms_of_note(note)

    def _relabel(self, connection: sa.Connection, payments: Sequence[Recorded], reports: Sequence[ReportNote]) -> None:
        """Brings up to date what is derived from these payments, and from those that these reports are about."""
        timestamps = [each.claim.timestamp for each in payments] + [each.timestamp for each in reports]
        if not timestamps:
            return
        short_ids = [short_id_of(each.claim.event_type, each.claim.id) for each in payments]
        short_ids += [short_id_of(each.event_type, each.id) for each in reports]
        events = self._entries.with_ids(connection, short_ids, first_seq_at(min(timestamps))).events
        rewrite_hits(connection, events)
        for event in (event for event in events if event.outcome.ledger):
            known = decision_term(event.outcome.decision, event.claim.event_type)
            index.add_later_terms(connection, event.seq, known, later_terms(event.outcome, event.claim.event_type))


def rewrite_hits(connection: sa.Connection, events: Sequence[Recorded]) -> None:
    """The events must have their reports."""
    connection.execute(schema.hits.delete().where(schema.hits.c.seq.in_([event.seq for event in events])))
    insert_many(connection, schema.hits, list(filter(None, map(hit_row, events))))


def expire_set_aside(connection: sa.Connection, now_ms: int) -> None:
    connection.execute(schema.set_aside.delete().where(schema.set_aside.c.at_ms < now_ms - SET_ASIDE_MS))


def _blames_an_item(error: Exception) -> bool:
    return is_about_a_row(error) or isinstance(error, ArithmeticError | LookupError | TypeError | ValueError)


def _is_new(connection: sa.Connection, repeats: Repeats, item: Item) -> bool:
    return repeats.is_new(item) and (not isinstance(item, SetupNote) or _is_a_change(connection, item))


def _is_a_change(connection: sa.Connection, item: SetupNote) -> bool:
    """Every server notes its rules and keys as it starts."""
    item.before = get_state(connection, item.what)
    set_state(connection, item.what, item.after)
    if item.what == "rules" and item.before:  # Most commits leave the rules as they are.
        return bool(item.before["ruleset"] != item.after["ruleset"])
    return bool(item.before != item.after)


def _take_places(connection: sa.Connection, count: int, at_ms: int) -> int:
    """Gives the first of so many places, which all lie in one week."""
    first = max((get_state(connection, "seq") or 0) + 1, at_ms * 1000)
    week = (first + count) // WEEK_US
    first = max(first, week * WEEK_US)
    retention.add_week(connection, week)
    set_state(connection, "seq", first + count - 1)
    return int(first)


def _entry(seq: int, item: Item, short_id: int | None) -> tuple[Any, ...]:
    if isinstance(item, Recorded):
        item.seq = seq
        lookups = to_json(item.lookups) if item.lookups else None
        return seq, item.claim.timestamp, short_id, _kind_of(item.claim), item.record.stored, lookups
    if isinstance(item, ReportNote):
        return seq, item.timestamp, short_id, int(Kind.REPORT), to_json(msgspec.structs.replace(item, alerts=())), None
    if isinstance(item, ErasureNote):
        item = msgspec.structs.replace(item, term=0, text_term=None, mark=None)
    return seq, item.at_ms, short_id, _CHANGE, to_json(item), None


def _kind_of(claim: Claim) -> int:
    if claim.event_type:
        return int(Kind.EVENT)
    if claim.is_hidden:
        return int(Kind.HIDDEN)
    return int(Kind.IMPORTED) if claim.imported else _DECISION


def _add_erasure(connection: sa.Connection, note: ErasureNote) -> None:
    if note.mark:
        marks.add(connection, note.mark)
        return
    unkeyed = {"term": note.term, "until_us": note.until_us, "text_term": note.text_term, "field": note.field}
    upsert(connection, schema.erasures, [unkeyed | {"reached": 0, "done": False}])


def _set_aside(connection: sa.Connection, refused: Sequence[tuple[bytes, str]], at_ms: int) -> None:
    rows = [
        {"digest": blake2b(item, digest_size=16).digest(), "at_ms": at_ms, "cause": why.encode(), "item": item}
        for item, why in refused
    ]
    if rows:
        upsert(connection, schema.set_aside, rows)
        marks.reopen_recent(connection, at_ms)
        gaps.note_gap(connection)
