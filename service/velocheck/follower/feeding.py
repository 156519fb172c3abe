"""Reads the archive's entries in order, and feeds them to the scan for incidents."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

import sqlalchemy as sa

from velocheck.archive.database import Database
from velocheck.archive.entries import Entries, report_in
from velocheck.archive.schema import Kind, entries
from velocheck.incidents import Layout, Scan
from velocheck.incidents.held import flags_of
from velocheck.incidents.hits import speaks_against
from velocheck.incidents.layout import Cell
from velocheck.records.codec import to_hits
from velocheck.records.notes import ReportNote
from velocheck.records.recorded import Recorded, alike, field_columns
from velocheck_rules import Value

_STEP = 4000
_BATCHES_KEPT = 4
_BACKLOG_MS = 60_000
"""A backlog is given its places a batch at a time, so a payment that waited this long goes by its own arrival."""
_PAYMENTS = (int(Kind.IMPORTED), int(Kind.DECISION), int(Kind.HIDDEN))
_KIND = entries.c.kind + 0  # Adding 0 keeps SQLite to the order of `seq`.


class Feeder:
    """It takes the payments that this process has just written as they are, and so decodes only those of others."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._entries = Entries()
        self._written: deque[Sequence[Recorded]] = deque(maxlen=_BATCHES_KEPT)
        self._stale_through = 0

    def offer(self, payments: Sequence[Recorded]) -> None:
        """Takes every payment that one transaction has written, in order."""
        if payments:
            self._written.append(payments)

    def distrust(self, through: int) -> None:
        """The entries up to there may have changed since they were offered."""
        self._stale_through = through

    def feed(self, scan: Scan, after: int, last: int) -> tuple[int, int]:
        """Feeds some of the entries between two places. Gives the place that it reached, and how many it fed."""
        batch = next((each for each in list(self._written) if each[0].seq > max(after, self._stale_through)), ())
        query = sa.select(entries).where(_KIND.in_((*_PAYMENTS, int(Kind.REPORT)))).order_by(entries.c.seq).limit(_STEP)
        if batch and batch[-1].seq <= last:
            last = batch[-1].seq
            query = query.where((entries.c.seq < batch[0].seq) | (int(Kind.REPORT) == _KIND))
        else:
            batch = ()
        with self._database.reading() as connection:
            rows = connection.execute(query.where(entries.c.seq.between(after + 1, last))).all()
            items: dict[int, Recorded | ReportNote] = {
                row.seq: report_in(row) if row.kind == Kind.REPORT else self._entries.event(connection, row)
                for row in rows
            }
        if len(rows) == _STEP:
            last = rows[-1].seq
        items.update((payment.seq, payment) for payment in batch if payment.seq <= last)
        ordered = sorted(items.items())
        cells = iter(_cells(scan.layout, [item for _, item in ordered if isinstance(item, Recorded)]))
        for seq, item in ordered:
            if isinstance(item, Recorded):
                _take(scan, item, next(cells))
            else:
                _report(scan, seq, item)
        while self._written and self._written[0][-1].seq <= last:
            self._written.popleft()
        return last, len(items)

    def fetch(self, seqs: Sequence[int]) -> Iterator[tuple[int, str, Mapping[str, Value]]]:
        """The payments at these places, as the scan asks for them."""
        query = sa.select(entries).where(entries.c.seq.in_(seqs), _KIND.in_(_PAYMENTS))
        with self._database.reading() as connection:
            payments = [self._entries.event(connection, row) for row in connection.execute(query).all()]
        return ((payment.seq, payment.claim.id, payment.values) for payment in payments)


def _cells(layout: Layout, payments: Sequence[Recorded]) -> list[tuple[Cell, ...]]:
    found: list[tuple[Cell, ...]] = [()] * len(payments)
    for indexes, some in alike(payments):
        columns = field_columns(some)
        # A payment that was imported has no features.
        features = zip_longest(*[payment.outcome.features for payment in some])
        columns.update(zip(some[0].made_by.features[None], features, strict=False))
        for at, cells in zip(indexes, layout.all_cells(columns, len(some)), strict=True):
            found[at] = cells
    return found


def _take(scan: Scan, recorded: Recorded, cells: tuple[Cell, ...]) -> None:
    claim = recorded.claim
    outcome = recorded.outcome
    at_ms = recorded.seq // 1000
    if claim.imported:
        at_ms = claim.timestamp
    elif at_ms - recorded.record.arrived_ms > _BACKLOG_MS:
        at_ms = recorded.record.arrived_ms
    is_hit = bool(outcome.fired) and any(map(speaks_against, to_hits(recorded.made_by, outcome.fired, outcome.points)))
    status = outcome.reported_facts.get("status") if outcome.reported else None
    scan.take(recorded.seq, at_ms, claim.id, cells, flags_of(is_hit, outcome.told == "block", status), claim.imported)


def _report(scan: Scan, seq: int, note: ReportNote) -> None:
    if "status" in note.facts and note.event_type is None:
        at_ms = note.at_ms if seq // 1000 - note.at_ms > _BACKLOG_MS else seq // 1000
        scan.report(at_ms, note.id, "pending" if note.undoes else note.facts["status"] or "pending")
