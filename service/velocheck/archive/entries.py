"""Entries as the engine's objects: events with their reports, and notes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from velocheck.answers import from_json
from velocheck.archive.schema import Kind, entries, rulesets
from velocheck.records.codec import read_final
from velocheck.records.description import Description
from velocheck.records.identity import fingerprint, mismatch
from velocheck.records.notes import ReportNote, read_note
from velocheck.records.recorded import Recorded, unscored
from velocheck_state import MAX_AHEAD_MS, id_digest, parse_record, short_id

Row = sa.Row[*tuple[Any, ...]]
_DESCRIPTIONS_KEPT = 256
_AT_ONCE = 2000
# The ids go as one parameter, since SQLAlchemy takes longer over each than the database does. Adding 0 keeps SQLite
# from walking the table. PostgreSQL needs the plain column, to skip partitions.
_WITH_SHORT_IDS = {
    "sqlite": (sa.text("short_id IN (SELECT value FROM json_each(:ids)) AND seq + 0 >= :from_seq"), "[%s]"),
    "postgresql": (sa.text("short_id = ANY(CAST(:ids AS integer[])) AND seq >= :from_seq"), "{%s}"),
}


class Gathered(NamedTuple):
    """`notes` are all the reports, each with its `seq`, and `orphans` those that are about none of the `events`."""

    events: list[Recorded]
    notes: list[tuple[int, ReportNote]]
    orphans: list[tuple[int, ReportNote]]


def short_id_of(event_type: str | None, event_id: str) -> int:
    return short_id(id_digest(event_type, event_id))


def first_seq_at(timestamp: int) -> int:
    """No event is received long before its timestamp, so a search for one can skip the earlier partitions."""
    return (timestamp - 2 * MAX_AHEAD_MS) * 1000


class Entries:
    """Descriptions never change, so they are kept from one call to the next."""

    def __init__(self) -> None:
        self._descriptions: dict[str, Description] = {}

    def description(self, connection: sa.Connection, ruleset_id: str) -> Description | None:
        found = self._descriptions.get(ruleset_id)
        if found is None and (
            stored := connection.scalar(sa.select(rulesets.c.description).where(rulesets.c.id == ruleset_id))
        ):
            if len(self._descriptions) >= _DESCRIPTIONS_KEPT:
                self._descriptions = {}
            found = self._descriptions[ruleset_id] = Description(*from_json(stored))
        return found

    def made_by(self, connection: sa.Connection, ruleset_id: str) -> Description:
        found = self.description(connection, ruleset_id)
        assert found is not None, "an entry is written only together with its description"
        return found

    def event(self, connection: sa.Connection, row: Row) -> Recorded:
        """Without its reports."""
        record = parse_record(b"", row.content)
        claim, outcome = read_final(record)
        lookups = from_json(row.lookups) if row.lookups else {}
        return Recorded(row.seq, self.made_by(connection, claim.ruleset), record, claim, outcome, lookups)

    def reported_payment(self, connection: sa.Connection, row: Row) -> Recorded | None:
        """The transaction that came with a report, if one did."""
        claim = report_in(row).claim if row.kind == Kind.REPORT else None
        if claim is None:
            return None
        return replace(unscored(self.made_by(connection, claim.ruleset), claim), seq=row.seq)

    def unscored(self, connection: sa.Connection, orphans: Iterable[tuple[int, ReportNote]]) -> list[Recorded]:
        """The payments that only these reports tell of, each with all of its own."""
        payments: dict[tuple[str, int], Recorded] = {}
        for seq, note in sorted(orphans, key=lambda pair: pair[1].claim is None):
            if note.claim and (note.id, note.timestamp) not in payments:
                payment = unscored(self.made_by(connection, note.claim.ruleset), note.claim)
                payments[note.id, note.timestamp] = replace(payment, seq=seq)
            if (note.id, note.timestamp) in payments:
                payments[note.id, note.timestamp] = payments[note.id, note.timestamp].with_reports([note.report])
        return list(payments.values())

    def with_ids(self, connection: sa.Connection, short_ids: Iterable[int], from_seq: int) -> Gathered:
        """Every event and report that has one of these short ids."""
        events = []
        reports = []
        for row in with_short_ids(connection, sa.select(entries), sorted(set(short_ids)), from_seq):
            if row.kind == Kind.REPORT:
                reports.append((row.seq, report_in(row)))
            elif row.kind != Kind.CHANGE:
                events.append(self.event(connection, row))
        return self.gather(connection, events, reports)

    def with_reports(self, connection: sa.Connection, events: Sequence[Recorded]) -> list[Recorded]:
        """The same events, in the same order. Few have any, so only those are read again."""
        if not events:
            return []
        short_ids = sorted({short_id_of(event.claim.event_type, event.claim.id) for event in events})
        from_seq = min(min(event.seq, first_seq_at(event.claim.timestamp)) for event in events)
        reported = sa.select(entries.c.short_id).where(entries.c.kind + 0 == int(Kind.REPORT))
        short_ids = [row.short_id for row in with_short_ids(connection, reported, short_ids, from_seq)]
        by_seq = {event.seq: event for event in self.with_ids(connection, short_ids, from_seq).events}
        return [by_seq.get(event.seq, event) for event in events]

    def payments_at(self, connection: sa.Connection, seqs: Sequence[int]) -> list[Recorded]:
        """With their reports. Those of erased cards are left out."""
        query = sa.select(entries).where(entries.c.seq.in_(seqs), entries.c.kind == int(Kind.DECISION))
        return self.with_reports(connection, [self.event(connection, row) for row in connection.execute(query).all()])

    def gather(
        self, connection: sa.Connection, events: list[Recorded], reports: list[tuple[int, ReportNote]]
    ) -> Gathered:
        """Gives each payment its reports, in the order in which they took effect."""
        payments = defaultdict(list)
        for event in sorted(events, key=lambda event: -event.seq):
            payments[event.claim.event_type, event.claim.id].append(event)
        orphans = []
        by_seq = defaultdict(list)
        for seq, note in sorted(reports, key=lambda pair: pair[0]):
            if payment := self.subject(connection, note, payments[note.event_type, note.id]):
                by_seq[payment.seq].append(note.report)
            else:
                orphans.append((seq, note))
        whole = [event.with_reports(by_seq[event.seq]) if event.seq in by_seq else event for event in events]
        return Gathered(whole, reports, orphans)

    def subject(self, connection: sa.Connection, note: ReportNote, payments: list[Recorded]) -> Recorded | None:
        """The payments are the newest first. A report that came before its payment may have given it another time."""
        if note.claim:
            sent = fingerprint(note.id, self.made_by(connection, note.claim.ruleset).named(note.claim.row))
            payments = [each for each in payments if not mismatch(sent, each.fingerprint, ())]
        at_its_time = (each for each in payments if each.claim.timestamp == note.timestamp)
        return next(at_its_time, payments[-1] if note.claim and payments else None)


def with_short_ids(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], short_ids: Sequence[int], from_seq: int
) -> Iterator[Row]:
    condition, array = _WITH_SHORT_IDS[connection.dialect.name]
    for at in range(0, len(short_ids), _AT_ONCE):
        ids = array % ",".join(map(str, short_ids[at : at + _AT_ONCE]))
        yield from connection.execute(query.where(condition), {"ids": ids, "from_seq": from_seq}).all()


def report_in(row: Row) -> ReportNote:
    note = read_note(row.content)
    assert isinstance(note, ReportNote)
    return note
