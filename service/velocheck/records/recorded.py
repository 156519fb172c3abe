"""An event with its answer and its reports, as it is read from Redis or from the archive."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from velocheck.answers import Decision, FactReport
from velocheck.records.answered import with_answer
from velocheck.records.codec import Claim, Outcome, to_decision, write_claim, write_outcome
from velocheck.records.description import Description
from velocheck.records.identity import Fingerprint, fingerprint, mismatch, retry_mismatch
from velocheck.records.ledger import Report, merged
from velocheck_rules import Facts, Value, format_time
from velocheck_state import SENDER_SKEW_MS, Record


@dataclass(slots=True)
class Recorded:
    """A transaction or another event.

    `seq` is its place in the archive, and about when it was finished, in microseconds. It is 0 if the archive was not
    read. `lookups` are the table cells that its rules read. One that `awaits_archive` shows the reports of its record.
    """

    seq: int
    made_by: Description
    record: Record
    claim: Claim
    outcome: Outcome
    lookups: dict[str, Value] = field(default_factory=dict)
    awaits_archive: bool = False

    @property
    def fields(self) -> dict[str, Value]:
        return self.made_by.named(self.claim.row, self.claim.event_type)

    @property
    def features(self) -> dict[str, Value]:
        return dict(zip(self.made_by.features.get(self.claim.event_type, ()), self.outcome.features, strict=False))

    @property
    def facts(self) -> Facts:
        """Its present facts and its answer, by which it is placed in the histories."""
        return with_answer(self.made_by, self.claim, self.outcome)

    @property
    def values(self) -> dict[str, Value]:
        """Its fields and its features, by name."""
        return self.fields | self.features

    def inputs_of(self, model: str) -> list[Value] | None:
        """What one of its models was given, in order. None if that was never kept, or an erasure took some of it."""
        models = self.made_by.models
        features = self.made_by.features.get(self.claim.event_type, ())
        if model not in models or model not in features or self.hidden:
            return None
        names = models[model]["names"]
        earlier = (models[each]["names"] for each in features[: features.index(model)] if each in models)
        start = len(features) + sum(each.count(None) for each in earlier)
        end = start + names.count(None)
        if len(self.outcome.features) < (end if None in names else len(features)) or {*names} & {*self.claim.blanked}:
            return None
        expressions = iter(self.outcome.features[start:end])
        values = self.values
        given = (next(expressions) if name is None else values[name] for name in names)
        flags = models[model]["flags"]
        return [bool(each) if flag and each is not None else each for each, flag in zip(given, flags, strict=True)]

    @property
    def fingerprint(self) -> Fingerprint:
        return fingerprint(self.claim.id, self.fields)

    @property
    def received_us(self) -> int:
        return self.claim.received_us(self.record)

    @property
    def kept_from_us(self) -> int:
        """The time from which the archive counts `keep_archive` for it."""
        return self.claim.timestamp * 1000 if self.claim.imported else self.seq

    @property
    def hidden(self) -> bool:
        return self.claim.is_hidden

    @property
    def reports(self) -> list[Report]:
        """Its feedback, oldest first."""
        return [report for report in self.outcome.all_reports if report.is_feedback]

    def is_stray_retry_of(self, first: "Recorded", remember_ms: int) -> bool:
        """Whether it repeats an event with its id, and got a time of its own only because Redis had lost that one."""
        if self.claim.timestamp == first.claim.timestamp:
            return False
        is_in_time = 0 < self.record.arrived_us - first.record.arrived_us < remember_ms * 1000
        return is_in_time and not retry_mismatch(first.made_by, first.claim, self.made_by, self.claim)

    def is_imported_copy_of(self, other: "Recorded") -> bool:
        """Of an event with its id. A file's sender and the service may each have stamped it."""
        is_near = abs(self.claim.timestamp - other.claim.timestamp) <= SENDER_SKEW_MS
        return self.claim.imported and is_near and not mismatch(self.fingerprint, other.fingerprint, ())

    def with_reports(self, reports: Iterable[Report]) -> "Recorded":
        return replace(self, outcome=self.outcome.with_ledger(merged(self.outcome.all_reports, reports)))

    def successor(self) -> bytes:
        """The next version of its record, as that is stored."""
        return self.record.successor(write_claim(self.claim), write_outcome(self.outcome))

    def decision(self) -> Decision:
        decision = to_decision(self.made_by, self.claim, self.outcome, self.record)
        if self.seq or (self.awaits_archive and all(report.id for report in self.outcome.all_reports)):
            decision.reports = list(map(_shown, self.reports))
        return decision


def alike(events: Sequence[Recorded]) -> Iterator[tuple[list[int], list[Recorded]]]:
    """The events of each rule set and type, with their indexes. Those have the same fields, and so make columns."""
    groups: defaultdict[tuple[Description, str | None], list[int]] = defaultdict(list)
    for at, event in enumerate(events):
        groups[event.made_by, event.claim.event_type].append(at)
    return ((indexes, [events[at] for at in indexes]) for indexes in groups.values())


def field_columns(events: Sequence[Recorded]) -> dict[str, Sequence[Value]]:
    """The values of events that are `alike`, by field."""
    columns: list[Any] = list(zip(*[event.claim.row for event in events], strict=True))
    return events[0].made_by.named(columns, events[0].claim.event_type)  # type: ignore[return-value]


def unscored(made_by: Description, claim: Claim) -> Recorded:
    """An event that is known only from a report or a file."""
    return Recorded(0, made_by, Record(b"", own_time_us(claim.timestamp), b""), claim, Outcome())


def own_time_us(timestamp: int) -> int:
    """An event's own time stands in for a time of receipt that is not known."""
    return max(0, timestamp * 1000)


def _shown(report: Report) -> FactReport:
    at = format_time(report.at_ms)
    date = None if report.reported_ms is None else format_time(report.reported_ms)
    return FactReport(
        report.id, at, report.by, report.facts, report.rules, report.text, report.undo, report.undoes, date
    )
