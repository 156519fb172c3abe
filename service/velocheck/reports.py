"""What the archive says of rules and of changes, in the form that the HTTP API documents."""

from typing import NamedTuple

import msgspec

from velocheck.answers import Number, Shown


class Period(NamedTuple):
    """Timestamps from `from_ms` up to `to_ms`, which is excluded."""

    from_ms: int
    to_ms: int
    merchant_id: str | None = None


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
    """`what` is list, verdict, erasure, keys or rules. `subject` says which list and entry, payment or field."""

    at: str
    by: str | None
    what: str
    subject: dict[str, Shown]
    before: dict[str, Shown] | None
    after: dict[str, Shown] | None


class AuditPage(msgspec.Struct):
    entries: list[AuditEntry]
    cursor: str | None
