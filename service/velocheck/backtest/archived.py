"""A stretch of the archive as a recording: payments, other events, reports and list changes, in the order they came.

It begins a longest window early, so that the first payment of the stretch sees all that it should.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from operator import itemgetter
from typing import Any, TypeGuard, cast

from velocheck.archive.entries import Row as Entry
from velocheck.archive.entries import report_in
from velocheck.archive.schema import Kind
from velocheck.backtest.columns import Field
from velocheck.backtest.overlays import NO_OVERLAY, PastOverlay
from velocheck.backtest.progress import Progress
from velocheck.backtest.recording import OLD_DECISION, Aside, Moment, Recording, Row, Stretch
from velocheck.backtest.spool import Spool
from velocheck.backtest.stopped import never_went_through
from velocheck.engine import OtherEvent, histories
from velocheck.figures import Maturity
from velocheck.parsing import ID
from velocheck.records.codec import read_final
from velocheck.records.description import Description
from velocheck.records.ledger import Report
from velocheck.records.notes import IMPORT, ErasureNote, ListNote, Note, SetupNote, read_note
from velocheck.records.recorded import Recorded
from velocheck.times import Millis, now_ms
from velocheck_rules import OVERLAY_SOURCE, RuleSet
from velocheck_state import parse_record
from velocheck_tabular import FileError

_NOT_COUNTED = 0
"""In place of a row's line."""
_AFTER_EVENTS = 1 << 60
_Packed = tuple[bytes, int, int, str | None, bool]
"""An event as it waits for its turn, since bytes are far quicker to spool than decimals.

It has its stored record, its `seq`, its number, any other id that it goes under, and whether it is a fraud.
"""


class ArchivedRecording(Recording):
    def __init__(self, stretch: Stretch, rulesets: Sequence[RuleSet], progress: Progress, stack: ExitStack) -> None:
        pairs = (pair for each in rulesets for pair in zip(each.transaction.names, each.transaction.types, strict=True))
        self._columns = [Field(*pair) for pair in dict.fromkeys(pairs)] + [OLD_DECISION] * bool(stretch.against_column)
        super().__init__(stretch.scan.name, [*self._columns, Field("fraud", "bool")], True, stack)
        self._scan, self._from_ms, self._to_ms, self._against_column, lead_ms = stretch
        self._spool: Spool[tuple[int, int, Moment | Aside | _Packed]] = Spool(len(self.fields) + 8)
        stack.callback(self._spool.close)
        self._overlays: dict[str, PastOverlay] = {}
        self._descriptions: dict[str, Description] = {}
        self._pickers: dict[str, Callable[[Sequence[Any]], Sequence[Any]]] = {}
        self._undated: Spool[tuple[int, int, int, Row]] = stack.enter_context(closing(Spool(len(self.fields) + 8)))
        """The imported frauds that have no date: when each was received, its `seq`, and when its label was stored."""
        self._latest_us = self._labels = 0
        self._lacking: set[str] = set()
        self._stopped: set[int] = set()
        self._is_an_undated_file = True
        longest_ms = max((history.keep_ms for each in rulesets for history in histories(each).values()), default=0)
        reorder_ms = max(each.settings.reorder_ms for each in rulesets)
        self._first, last = self._scan.extent(
            None if self._from_ms is None else self._from_ms - max(longest_ms, lead_ms),
            None if self._to_ms is None else self._to_ms + reorder_ms,
        )
        with progress.task("Reading") as advance:
            for entries in self._scan.pages(self._first, last):
                self._take(entries)
                advance(len(entries))
        self._dropped = bytearray(self.count + 1)
        if self.first > self.last:
            raise FileError(f"{self.name}: has no payment{' in this period' if stretch[1:3] != (None, None) else ''}")
        if self._labels:
            learnt = self._scan.maturity(now_ms())
            self.maturity = Maturity() if self._is_an_undated_file and learnt.basis == "assumed" else learnt
            self.notes.append("payments with no report count as not fraud")
        else:
            self.fields.pop()
        if self._lacking:
            self.notes.append(f"some payments came before {', '.join(sorted(self._lacking))} was declared, and lack it")
        self._note_overlays(rulesets[0])

    def moments(self, label_delay_ms: int) -> Iterator[Moment | Aside]:
        """The lists come first, as they stood. Entries older than the archive are in no change that it has."""
        began_ms = self._scan.extent()[0] // 1000
        yield from (note for note in self._scan.list_entries() if note.by is None and note.at_ms < began_ms)
        for what in ("list", "table"):
            yield from self._scan.list_changes(self._first, what)
        delayed = (
            (at_us + label_delay_ms * 1000, seq, Moment(row, {"fraud": True}, row[0] + label_delay_ms))
            for at_us, seq, stored_us, row in self._undated
            if at_us + label_delay_ms * 1000 < stored_us
        )
        moments = (moment for _, _, moment in heapq.merge(self._spool, delayed, key=itemgetter(0)))
        yield from self._unpacked(moments)

    def counts(self, row: Row) -> bool:
        return row[2] != _NOT_COUNTED

    def _is_counted(self, payment: Recorded) -> bool:
        timestamp = payment.claim.timestamp
        is_early = self._from_ms is not None and timestamp < self._from_ms
        is_late = self._to_ms is not None and timestamp >= self._to_ms
        return bool(payment.outcome.decision) and not (is_early or is_late or payment.hidden)

    def stopped(self) -> set[int]:
        return self._stopped

    def _unpacked(self, moments: Iterable[Moment | Aside | _Packed]) -> Iterator[Moment | Aside]:
        """Each event runs under the overlay that it had, whichever worker was the first to learn of a change."""
        present = NO_OVERLAY
        for moment in moments:
            if type(moment) is not tuple:
                yield cast("Moment | Aside", moment)
                continue
            stored, seq, number, other_id, is_fraud = cast("_Packed", moment)
            record = parse_record(b"", stored)
            claim, outcome = read_final(record)
            event = Recorded(seq, self._descriptions[claim.ruleset], record, claim, outcome)
            wanted = NO_OVERLAY if claim.imported else self._overlays.get(claim.ruleset, NO_OVERLAY)
            if wanted is not present:
                present = wanted
                yield wanted
            yield event
            if claim.event_type is None:
                yield Moment(self._row(event, other_id, number, is_fraud), None, record.arrived_ms)
            else:
                yield OtherEvent(claim.event_type, _body(event) | {"id": other_id or claim.id})

    def _note_overlays(self, ruleset: RuleSet) -> None:
        ran = [each.over(ruleset) for each in self._overlays.values()]
        running = {rule.id for each in ran for rule in each.rules}
        every = {rule.id for each in self._overlays.values() for rule in each.overlay.rules}
        for ids, what in (
            (running, "these quick rules run for as long as they were live"),
            ({rule for each in ran for rule in each.switches}, "these rules are switched for as long as they were"),
            (every - running - {rule.id for rule in ruleset.rules}, "these quick rules do not fit, and are left out"),
        ):
            if ids:
                self.notes.append(f"{what}: {', '.join(sorted(ids))}")

    def _take(self, entries: Sequence[Entry]) -> None:
        reader = self._scan.entries
        with self._scan.reading() as connection:
            known = reader.with_ids(connection, (each.short_id for each in entries if each.is_shared), 0)
            by_seq = {event.seq: event for event in known.events}
            by_id = defaultdict(list)
            for event in sorted(known.events, key=lambda event: -event.seq):
                by_id[event.claim.event_type, event.claim.id].append(event)
            for entry in entries:
                kind = entry.kind
                if kind == Kind.REPORT:
                    report = report_in(entry)
                    namesakes = by_id[None, report.id]
                    payment = reader.subject(connection, report, namesakes) or reader.reported_payment(
                        connection, entry
                    )
                    came_with_it = payment and payment.seq >= self._first and report.report in _dated(payment)
                    if payment and report.report.is_feedback and not came_with_it:
                        self._add_report(payment, namesakes, report.report, entry.seq)
                elif kind == Kind.CHANGE:
                    self._add_change(read_note(entry.content), entry.seq)
                elif not entry.is_shared:
                    self._add_event(reader.event(connection, entry), (), entry.content)
                elif shared := by_seq.get(entry.seq):
                    self._add_event(shared, by_id[shared.claim.event_type, shared.claim.id], entry.content)

    def _add_change(self, note: Note, seq: int) -> None:
        if isinstance(note, ErasureNote):
            self.changes_by_hand.add("erasure")
        elif isinstance(note, SetupNote) and note.what == IMPORT:
            self.changes_by_hand.add(IMPORT)
        elif _is_by_hand(note):
            self._add_note(note.at_ms, seq, note)

    def _add_event(self, event: Recorded, namesakes: Sequence[Recorded], stored: bytes) -> None:
        claim = event.claim
        outcome = event.outcome
        arrived_us = event.record.arrived_us
        self._latest_us = max(self._latest_us, arrived_us)
        if claim.ruleset not in self._descriptions:
            self._descriptions[claim.ruleset] = event.made_by
        if OVERLAY_SOURCE in event.made_by.public["sources"] and not (
            claim.imported or claim.ruleset in self._overlays
        ):
            self._overlays[claim.ruleset] = PastOverlay.of(event.made_by)
        if claim.imported:
            self.changes_by_hand.add(IMPORT)
        facts = outcome.reported_facts if outcome.reported or outcome.declared else {}
        if claim.event_type is None:
            self._count_payment(event, facts)
        packed = (stored, event.seq, self.count, self._other_id(event, namesakes), facts.get("fraud", False))
        self._spool.add((arrived_us, event.seq, packed))
        if outcome.ledger:
            for report in _dated(event):  # It may have been stored long after the period that it is dated in.
                self._add_report(event, namesakes, report, event.seq)
            if claim.event_type is None and claim.imported:
                self._add_imported_facts(event, self._row(event, packed[3], self.count, packed[4]))

    def _count_payment(self, payment: Recorded, facts: Mapping[str, Any]) -> None:
        claim = payment.claim
        self.count += 1
        if claim.ruleset not in self._pickers:
            self._learn_columns(payment.made_by)
        if self._is_counted(payment):
            self.first = min(self.first, claim.timestamp)
            self.last = max(self.last, claim.timestamp)
            self._labels += "fraud" in facts
            self._is_an_undated_file &= claim.imported and all(each.reported_ms is None for each in payment.reports)
        if "fraud" not in facts and never_went_through(payment.outcome.told, facts.get("status")):
            self._stopped.add(self.count)

    def _learn_columns(self, made_by: Description) -> None:
        """The picker takes a row that has a None at its end, for the columns that this rule set lacked."""
        places = {field: at for at, field in enumerate(made_by.public["fields"].items())}
        self._pickers[made_by.id] = itemgetter(*(places.get(column, -1) for column in self._columns))
        self._lacking.update(each.name for each in self._columns if each not in places and each != OLD_DECISION)

    def _add_imported_facts(self, payment: Recorded, row: Row) -> None:
        """As in a backtest of the file, its columns are known at once, and a fraud with no date after the delay."""
        at_us = payment.record.arrived_us
        ledger = payment.outcome.ledger
        in_file = {} if ledger[0].id else ledger[0].facts
        if outcome := {name: fact for name, fact in in_file.items() if name != "fraud" and fact is not None}:
            self._spool.add((at_us, payment.seq + _AFTER_EVENTS, Moment(row, outcome, row[0], {"report": "imported"})))
        if in_file.get("fraud"):
            self._undated.add((at_us, payment.seq, payment.seq, row))
            if not any("fraud" in report.facts for report in ledger[1:]):
                self._spool.add((payment.seq, _AFTER_EVENTS, Moment(row, {"fraud": True}, payment.seq // 1000)))
        elif rows := [each for each in ledger if each.is_row and each.reported_ms is None and each.facts.get("fraud")]:
            self._undated.add((at_us, payment.seq, rows[0].at_ms * 1000, row))

    def _add_report(self, payment: Recorded, namesakes: Sequence[Recorded], report: Report, seq: int) -> None:
        """A report comes on its date, though never before its payment."""
        row = self._row(payment, self._other_id(payment, namesakes), 0, payment.outcome.facts.fraud)
        if report.reported_ms is None:
            # A worker stamps it by its estimate of Redis's clock, which may be a little behind.
            at_ms = max(report.at_ms, payment.record.arrived_ms) if payment.seq < seq else report.at_ms
            self._add_note(at_ms, seq, _reported(row, report, at_ms))
        else:
            at_us = max(report.date_ms * 1000, payment.record.arrived_us + 1)
            self._spool.add((at_us, report.order, _reported(row, report, at_us // 1000)))

    def _add_note(self, at_ms: int, seq: int, moment: Moment | Aside) -> None:
        """Its time is only to the millisecond. Within that, it follows the events that the archive has before it."""
        self._spool.add((min(max(at_ms * 1000, self._latest_us), at_ms * 1000 + 999), seq, moment))

    def _row(self, payment: Recorded, other_id: str | None, number: int, is_fraud: bool) -> Row:
        """An erased card or merchant becomes one that has no other payment."""
        claim = payment.claim
        if claim.ruleset not in self._pickers:
            self._learn_columns(payment.made_by)
        values = [*self._pickers[claim.ruleset]([*claim.row, None]), is_fraud]
        if other_id:
            values[ID] = other_id
        for name in claim.blanked:
            if name in ("card_id", "merchant_id"):
                values[self._columns.index(Field(name, "string"))] = f"erased {payment.seq}"
        if self._against_column:
            values[-2] = _old_decision(payment, self._against_column)
        line = (number or 1) if self._is_counted(payment) else _NOT_COUNTED  # A report's row has no number, and counts.
        return claim.timestamp, number, line, values

    def _other_id(self, event: Recorded, namesakes: Sequence[Recorded]) -> str | None:
        """A replay never forgets an id, so an event that used one again goes under another."""
        if not namesakes or namesakes[-1] is event:
            return None
        self.true_ids[f"again {event.seq}"] = event.claim.id
        return f"again {event.seq}"


def _body(event: Recorded) -> dict[str, Any]:
    fields = event.made_by.fields(event.claim.row, event.claim.event_type).items()
    return {
        name: Millis(value) if kind == "time" and isinstance(value, int) else value for (name, kind), value in fields
    }


def _old_decision(payment: Recorded, name: str) -> Any:
    """A caller in shadow sends it in a field. An imported payment has it as its own decision."""
    if name in payment.fields and payment.fields[name] is not None:
        return payment.fields[name]
    return payment.outcome.decision if payment.claim.imported and name in ("decision", *payment.fields) else None


def _dated(payment: Recorded) -> list[Report]:
    return [report for report in payment.reports if report.reported_ms is not None]


def _reported(row: Row, report: Report, at_ms: int) -> Moment:
    if report.undoes:
        return Moment(row, report.facts, at_ms, {"undo": report.undoes})
    facts = {name: fact for name, fact in report.facts.items() if fact is not None}
    if report.undo:  # A window sees no difference between no label and "fine".
        facts.setdefault("fraud", False)
    date = {} if report.reported_ms is None else {"reported_at": Millis(report.date_ms)}
    return Moment(row, facts, at_ms, {"report": report.id, **date})


def _is_by_hand(note: Note) -> TypeGuard[ListNote]:
    """The rules that are being tested make their own entries."""
    return isinstance(note, ListNote) and not (note.by or "").startswith("rule ")
