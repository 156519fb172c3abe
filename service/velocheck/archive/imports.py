"""Imported events. Each takes its place when it is imported, like any entry, and is kept from its own timestamp."""

from collections.abc import Sequence

import sqlalchemy as sa

from velocheck.archive import gaps, index
from velocheck.archive.entries import Entries
from velocheck.archive.rows import audit_term, terms_of_events
from velocheck.archive.schema import SPAN_MS, Kind, entries, hits, imports
from velocheck.archive.statements import insert_many
from velocheck.records.notes import IMPORT, SetupNote, Vouched, read_note
from velocheck.records.recorded import Recorded

_STEP = 500
_MOST_NOTES = 10_000


def add(connection: sa.Connection, events: Sequence[Recorded]) -> None:
    """Notes where the imported ones among these new entries lie. No stretch is longer than a step of `expire`."""
    stretches: dict[tuple[int, int], tuple[int, int, int]] = {}
    for event in events:
        if event.claim.imported:
            key = (event.claim.timestamp // SPAN_MS, event.seq // _STEP)
            first_seq = stretches[key][1] if key in stretches else event.seq
            stretches[key] = (key[0], first_seq, event.seq)
    insert_many(connection, imports, list(stretches.values()))
    if stretches:  # They may expire, or give way to a scored copy, before the payments that counted them.
        gaps.note_gap(connection)


def remove(connection: sa.Connection, events: Sequence[Recorded]) -> None:
    """Their reports stay until their own time is up, as those of any payment do."""
    if events:
        for table in (entries, hits):
            connection.execute(table.delete().where(table.c.seq.in_([event.seq for event in events])))
        pairs = zip(events, terms_of_events(events), strict=True)
        index.remove_terms(connection, {event.seq: terms for event, terms in pairs})


def expire(connection: sa.Connection, before_ms: int) -> bool:
    """Removes some of those with earlier timestamps, and gives whether there may be more."""
    oldest = sa.select(imports).where(imports.c.span < before_ms // SPAN_MS).order_by(imports.c.span).limit(_STEP)
    reader = Entries()
    events: list[Recorded] = []
    stretches = connection.execute(oldest).all()
    for span, first_seq, last_seq in stretches:
        within = sa.select(entries).where(entries.c.seq.between(first_seq, last_seq))
        within = within.where(entries.c.timestamp.between(span * SPAN_MS, (span + 1) * SPAN_MS - 1))
        rows = connection.execute(within.where(entries.c.kind < int(Kind.REPORT))).all()
        events += [event for row in rows if (event := reader.event(connection, row)).claim.imported]
        connection.execute(imports.delete().where(imports.c.span == span, imports.c.first_seq == first_seq))
        if len(events) >= _STEP:
            break
    remove(connection, events)
    return len(events) >= _STEP or len(stretches) == _STEP


def vouched(connection: sa.Connection) -> list[Vouched]:
    """The periods that files have filled, the latest first."""
    seqs = index.oldest(connection, audit_term(IMPORT), *index.extent(connection), _MOST_NOTES)
    notes = map(read_note, connection.scalars(sa.select(entries.c.content).where(entries.c.seq.in_(seqs))))
    periods = [Vouched.in_note(note) for note in notes if isinstance(note, SetupNote)]
    return sorted(periods, key=lambda period: -period.last_ms)
