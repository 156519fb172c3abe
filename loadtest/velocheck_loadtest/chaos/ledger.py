"""All that the run sent and saw, which is all that the model may know. Times are seconds since the run began."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, NamedTuple

from velocheck.answers import Answer, Decision
from velocheck_loadtest.chaos.workload import Payment

Fact = Literal["fraud", "declined"]
FACTS: dict[Fact, dict[str, Any]] = {"fraud": {"fraud": True}, "declined": {"status": "declined"}}


def facts_in(shown: Mapping[str, Any]) -> set[Fact]:
    return {fact for fact, reported in FACTS.items() if reported.items() <= shown.items()}


class Violation(NamedTuple):
    kind: str
    detail: str


class Period(NamedTuple):
    began: float
    ended: float


@dataclass(slots=True)
class Report:
    """Feedback: when it was first sent and when it first got 200, and likewise for a request to undo it."""

    sent_at: float
    accepted_at: float = inf
    undo_sent_at: float = inf
    undone_at: float = inf
    lost_from_archive: bool = False
    """The database was put back to before it. Redis then had its fact, and need not have had the report itself."""

    @property
    def is_settled(self) -> bool:
        """It is known whether it stands."""
        return self.accepted_at < inf and (self.undo_sent_at == inf or self.undone_at < inf)


@dataclass(slots=True)
class Listing:
    """An entry of the managed list. A time is infinite until the thing has happened."""

    added_at: float = inf
    shown: Any = None
    """What the service said of it when it was added, unless that request was repeated."""
    removal_sent_at: float = inf
    removed_at: float = inf


@dataclass(eq=False, slots=True)
class Entry:
    """One payment. A time is infinite until the thing has happened."""

    payment: Payment
    sent_at: float
    answer: Answer | None = None
    """Its first real answer, wherever that was seen: by a client, in the export or in the review queue."""
    answered_at: float = inf
    """When a client first had an answer that was not degraded."""
    degraded_at: float = inf
    """When a client last had a degraded one."""
    exported_at: float = inf
    times_archived: int = 0
    is_remembered_again: bool = False
    """Its record had expired when a spool told of its degraded review, and so its values are not the first ones."""
    archived_facts: set[Fact] | None = None
    owed: bool = False
    """It must be counted: it was answered 200, degraded or not, or its real answer was seen elsewhere."""
    told: set[str] = field(default_factory=set)
    """The decisions that clients were given."""
    unheard: bool = False
    """A request got no reply, so a server may read it at any later time."""
    reports: dict[Fact, Report] = field(default_factory=dict)
    trail: list[tuple[float, str]] = field(default_factory=list)

    @property
    def is_exact(self) -> bool:
        """It has an answer, and not one that warned of a rebuild. Such a one may lack what was not yet restored."""
        return self.answer is not None and "rebuilding" not in self.answer.warnings

    @property
    def seen_at(self) -> float:
        """When its real answer was first seen. It had been counted by then."""
        return min(self.answered_at, self.exported_at)

    def value(self, feature: str) -> int:
        """A count or a sum of marks from its answer. A null is -1, which no check accepts."""
        value = self.answer.features[feature] if self.answer else None
        return -1 if value is None else int(value)


class Erasure(NamedTuple):
    """`gone` are the payments that the service is known to have received before it was asked to erase."""

    field: str
    gone: list[Entry]
    finished_at: float = inf


class Ledger:
    def __init__(self) -> None:
        self.entries: dict[tuple[str, str], Entry] = {}
        """By id and card."""
        self.erasures: dict[str, Erasure] = {}
        """By card. A device that is erased has only one card."""
        self.outages: list[Period] = []
        """When Redis, one of its primaries or the archive served nobody, or was being mended."""
        self.losses: list[float] = []
        """When Redis or one of its primaries lost data, and had to be rebuilt."""
        self.faults: list[tuple[float, str]] = []
        self.reviews: list[Entry] = []
        """The review queue at the end."""
        self.archived_reports: Counter[tuple[str, Fact]] = Counter()
        """By the payment's id."""
        self.listings: dict[str, Listing] = {}
        self.blocked: dict[str, float] = {}
        """When each card was put on the block list."""
        self.list_readings: list[tuple[Period, dict[str, Any]]] = []
        """When the whole list was read, and what was shown of each entry."""
        self.violations: list[Violation] = []
        """Those that show in a single reply. The model finds the others afterwards."""
        self.tally: Counter[str] = Counter()
        self._began = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self._began

    def open(self, payment: Payment) -> Entry:
        entry = self.entries[payment.id, payment.card] = Entry(payment, self.now())
        return entry

    def note(self, entry: Entry, event: str) -> None:
        entry.trail.append((self.now(), event))

    def answered(self, entry: Entry, answer: Answer, source: str, asked_at: float = -inf) -> None:
        """`asked_at` is when the request was sent, if that is known."""
        entry.told.add(answer.decision)
        if entry.payment.card in self.blocked:
            self.tally["listed cards, degraded" if answer.degraded else "listed cards, not degraded"] += 1
        if answer.degraded:
            entry.owed = True
            self.tally["degraded answers"] += 1
            self.note(entry, f"degraded by {source}")
            entry.degraded_at = self.now()
            return
        self.tally["answers marked duplicate"] += answer.duplicate
        self.note(entry, f"{'duplicate' if answer.duplicate else 'answer'} from {source}")
        if entry.answered_at < asked_at and not answer.duplicate:
            self.violation("retry not recognised", entry)
        entry.answered_at = min(entry.answered_at, self.now())
        self._compare(entry, answer)

    def exported(self, row: Decision) -> None:
        if entry := self._stored(row, "exported"):
            self.tally["rows exported"] += 1
            if entry.exported_at < inf:
                self.violation("exported twice", entry)
            entry.exported_at = min(entry.exported_at, self.now())

    def archived(self, row: Decision) -> None:
        if entry := self._stored(row, "archived"):
            self.tally["payments archived"] += 1
            entry.times_archived += 1
            entry.archived_facts = facts_in(row.facts)

    def read(self, row: Decision) -> None:
        self._stored(row, "read")

    def lost_from_archive(self, copied_at: float, lost_at: float) -> None:
        for entry in self.entries.values():
            self.tally["payments the database lost"] += copied_at < entry.exported_at < lost_at
            for report in entry.reports.values():
                report.lost_from_archive |= copied_at < report.sent_at < lost_at

    def in_review(self, row: Decision) -> None:
        if entry := self._stored(row, "in the review queue"):
            self.tally["open reviews"] += 1
            self.reviews.append(entry)
            entry.is_remembered_again = "forgotten" in row.warnings

    def erased_by(self, entry: Entry) -> float:
        """When an erasure that is known to cover it had finished."""
        erasure = self.erasures.get(entry.payment.card)
        return erasure.finished_at if erasure and entry in erasure.gone else inf

    def card_erased(self, entry: Entry) -> bool:
        erasure = self.erasures.get(entry.payment.card)
        return erasure is not None and erasure.field == "card_id"

    def violation(self, kind: str, entry: Entry, detail: str = "") -> None:
        self.violations.append(self.blame(kind, entry, detail))

    def blame(self, kind: str, entry: Entry, detail: str = "") -> Violation:
        """Tells all that happened to the payment, among the faults of that time."""
        payment = entry.payment
        last = entry.trail[-1][0] if entry.trail else entry.sent_at
        earlier = [fault for fault in self.faults if fault[0] <= entry.sent_at][-1:]
        faults = earlier + [fault for fault in self.faults if entry.sent_at < fault[0] <= last]
        events = sorted([(entry.sent_at, "first sent"), *entry.trail, *((at, f"[{name}]") for at, name in faults)])
        heading = f"{payment.id} (card {payment.card}, slot {payment.slot}, merchant {payment.merchant})"
        lines = [f"{heading}: {detail}" if detail else heading, *(f"  {at:8.2f} s  {event}" for at, event in events)]
        return Violation(kind, "\n".join(lines))

    def _stored(self, row: Decision, event: str) -> Entry | None:
        card = str(row.transaction.get("card_id"))
        if (entry := self.entries.get((row.id, card))) is None:
            self.violations.append(Violation("never sent", f"{row.id} on card {card} is {event}"))
            return None
        self.note(entry, event)
        self._compare(entry, row)
        return entry

    def _compare(self, entry: Entry, answer: Answer) -> None:
        self.tally["answers checked"] += 1
        first = entry.answer
        if "forgotten" in answer.warnings and entry.degraded_at < inf and "review" in entry.told:
            self.tally["reviews decided again"] += 1
        elif "erased" in answer.warnings and self.card_erased(entry):
            if first and answer.decision != first.decision:
                self.violation("different answers", entry, f"{first.decision}, then {answer.decision}")
        elif first is None:
            entry.answer = answer
            entry.owed = True
            self.tally["answers while rebuilding"] += not entry.is_exact
        elif (answer.decision, answer.features) != (first.decision, first.features):
            before, after = ({"decision": each.decision, **each.features} for each in (first, answer))
            changes = [f"{name} {old}, then {after[name]}" for name, old in before.items() if after[name] != old]
            self.violation("different answers", entry, "; ".join(changes))
