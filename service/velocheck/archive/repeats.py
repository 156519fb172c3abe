"""Tells what the archive has already. A retry can put a report in the journal twice, and a restored Redis anything."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from velocheck.archive.entries import Entries, first_seq_at, short_id_of, with_short_ids
from velocheck.archive.schema import Kind, entries
from velocheck.records.identity import mismatch
from velocheck.records.notes import ErasureNote, ListNote, Note, ReportNote, read_note
from velocheck.records.recorded import Recorded
from velocheck_state import parse_record

Item = Recorded | Note
_CHANGES = sa.select(entries.c.content).where(entries.c.kind + 0 == int(Kind.CHANGE))


def short_id_in(item: Item) -> int | None:
    """What an entry is looked up by. A payment shares its own with its reports."""
    if isinstance(item, Recorded):
        return short_id_of(item.claim.event_type, item.claim.id)
    if isinstance(item, ReportNote):
        return short_id_of(item.event_type, item.id)
    name = _change_name(item)
    return None if name is None else short_id_of("", name)


class Repeats:
    """What the archive knows of some items. `reported` are the ids that have had reports before their payment came.

    Within `remember_ms` an id is one event's, even if Redis has lost it. An imported event is `superseded` once the
    service has scored it. `short_ids` are those of the items, in order.
    """

    def __init__(self, connection: sa.Connection, reader: Entries, items: Sequence[Item], remember_ms: int = 0) -> None:
        self._remember_ms = remember_ms
        self.short_ids = list(map(short_id_in, items))
        times = []
        about = []
        changes = set()
        for item, short_id in zip(items, self.short_ids, strict=True):
            if isinstance(item, (Recorded, ReportNote)):
                times.append(item.claim.timestamp if isinstance(item, Recorded) else item.timestamp)
                about.append(short_id or 0)
            elif short_id is not None:
                changes.add(short_id)
        known = reader.with_ids(connection, about, first_seq_at(min(times, default=0) - remember_ms))
        self.reported = {report.id for _, report in known.orphans}
        self.superseded: list[Recorded] = []
        self._events: defaultdict[tuple[str | None, str], list[Recorded]] = defaultdict(list)
        for event in known.events:
            self._events[_namesakes(event)].append(event)
        self._names = {(note.id, note.report.id) for _, note in known.notes}
        rows = with_short_ids(connection, _CHANGES, sorted(changes), 0)
        self._changes = {_change_name(read_note(row.content)) for row in rows}

    def is_new(self, item: Item) -> bool:
        """It is then known, so that a second copy among the items is not new."""
        if isinstance(item, Recorded):
            namesakes = self._events[_namesakes(item)]
            if namesakes and not item.claim.imported:
                self._supersede(item, namesakes)
            is_new = not namesakes or not any(self._repeats(item, other) for other in namesakes)
            if is_new:
                namesakes.append(item)
        elif isinstance(item, ReportNote):
            self._retime(item)
            is_new = (item.id, item.report.id) not in self._names
            self._names.add((item.id, item.report.id))
        else:
            name = _change_name(item)
            is_new = name is None or name not in self._changes
            self._changes.add(name)
        return is_new

    def _supersede(self, scored: Recorded, namesakes: list[Recorded]) -> None:
        """The scored event takes over the file's facts and the reports, which may name another timestamp."""
        for copy in [each for each in namesakes if each.is_imported_copy_of(scored)]:
            namesakes.remove(copy)
            self.superseded.append(copy)
            if reports := copy.outcome.all_reports:
                scored.outcome = scored.with_reports(reports).outcome
                scored.record = parse_record(b"", scored.successor())

    def _repeats(self, event: Recorded, other: Recorded) -> bool:
        if event.claim.imported:
            return event.is_imported_copy_of(other)
        if event.claim.timestamp == other.claim.timestamp:
            return not mismatch(event.fingerprint, other.fingerprint, None)
        return event.is_stray_retry_of(other, self._remember_ms)

    def _retime(self, note: ReportNote) -> None:
        """A report on a stray retry is about the payment that it repeated."""
        payments = self._events[note.event_type, note.id]
        if note.claim or any(each.claim.timestamp == note.timestamp for each in payments):
            return
        for payment in payments:
            if 0 <= note.timestamp - payment.record.arrived_ms < self._remember_ms:
                note.timestamp = payment.claim.timestamp
                return


def _namesakes(event: Recorded) -> tuple[str | None, str]:
    return event.claim.event_type, event.claim.id


def _change_name(note: Note) -> str | None:
    if isinstance(note, ErasureNote):
        return f"{note.field} {note.until_us}"
    return f"{note.list} {note.stamp}" if isinstance(note, ListNote) and note.stamp else None
