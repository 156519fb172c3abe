"""What the archive says of rules and of changes, in the form that the HTTP API documents."""

from typing import NamedTuple

import msgspec

from velocheck.answers import Number, Shown, ShownField


class Period(NamedTuple):
    """Timestamps from `from_ms` up to `to_ms`, which is excluded."""

    from_ms: int
    to_ms: int
    merchant_id: str | None = None

    @classmethod
    def of(cls, from_ms: int | None, to_ms: int | None, merchant_id: str | None, now_ms: int) -> "Period":
        """By default it is the 30 days that end now."""
        to_ms = now_ms + 1 if to_ms is None else to_ms
        return cls(to_ms - 30 * 86_400_000 if from_ms is None else from_ms, to_ms, merchant_id)


class Amounts(msgspec.Struct):
    """Sums by currency. Payments that named none are under the empty string."""

    hits: dict[str, Number]
    frauds: dict[str, Number]
    cleared: dict[str, Number]


class RuleResult(msgspec.Struct):
    """Of a rule's `hits`, `frauds` were reported as fraud and `cleared` as not fraud. On those `alone`, no other live
    rule fired. A rule that was both live and shadow in the period has a row for each."""

    id: str
    shadow: bool
    action: str | None
    hits: int
    frauds: int
    cleared: int
    alone: int
    amounts: Amounts
    note: str | None


class RulesReport(msgspec.Struct):
    """`frauds` are all those in the period, and `missed` those on which no live rule fired."""

    start: str = msgspec.field(name="from")
    end: str = msgspec.field(name="to")
    merchant_id: str | None
    rules: list[RuleResult]
    frauds: int
    fraud_amounts: dict[str, Number]
    missed: int
    missed_amounts: dict[str, Number]


class AuditEntry(msgspec.Struct):
    """`what` is list, table, verdict, erasure, keys or rules. `subject` says which entry, row, payment or field."""

    at: str
    by: str | None
    what: str
    subject: dict[str, Shown]
    before: dict[str, Shown] | None
    after: dict[str, Shown] | None


class AuditPage(msgspec.Struct):
    entries: list[AuditEntry]
    cursor: str | None


class ReportRow(msgspec.Struct):
    """One piece of feedback, as it is exported. `id` and `timestamp` are the payment's."""

    id: str
    timestamp: str
    at: str
    by: str | None
    facts: dict[str, Shown]


class EventRow(msgspec.Struct):
    """An event other than a transaction, as it is exported."""

    type: str
    id: str
    timestamp: str
    received: str
    fields: dict[str, ShownField]
