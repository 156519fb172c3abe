"""What is derived from an event or a note: its terms, and its row of `hits`."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from types import NoneType
from typing import Any

from velocheck.answers import to_json
from velocheck.figures import QUICK_DAYS, days_of
from velocheck.records.codec import Outcome
from velocheck.records.ledger import standing, words_of
from velocheck.records.notes import DismissalNote, ErasureNote, ListNote, Note, ReportNote, SetupNote
from velocheck.records.quick import QUICK_LIST, Switch
from velocheck.records.recorded import Recorded, alike, field_columns
from velocheck.records.search import Search, was_degraded
from velocheck.records.terms import NAMING_FIELDS, TEXT, is_free_text, spellings, term, terms_of_texts
from velocheck_rules import TABLE_PREFIX, Value
from velocheck_state import text_of

AMOUNT_SCALE = 10_000
AMOUNT_LIMB = 2**30
"""Amounts are added as whole ten-thousandths, in two parts, since a database's own sum would overflow."""

_common_term = lru_cache(maxsize=8192, typed=True)(term)


PAYMENT_TERM = term(":payment", None)
"""Other events have terms for their fields too, but not this one."""
DEGRADED_TERM = term(":degraded", None)
FRAUD_TERM = term(":label", "fraud")


def audit_term(what: str | None = None) -> int:
    return _common_term(":audit", what)


def decided_term(event_type: str | None) -> int:
    """Every event of this type that has a decision has it."""
    return _common_term(":event", event_type) if event_type else PAYMENT_TERM


def decision_term(decision: str, event_type: str | None = None) -> int:
    """An event has that of its rules' decision, and that of what its caller was told. Each type has its own."""
    return _common_term(f":decision {event_type}" if event_type else ":decision", decision)


def later_terms(outcome: Outcome, event_type: str | None = None) -> list[int]:
    """Those that reports can give a payment. They are never taken away, so a search checks what it finds."""
    labels = () if outcome.label == "none" else (outcome.label, "any")
    told = filter(None, (outcome.told, outcome.degraded_decision))
    found = [*(decision_term(each, event_type) for each in told), *(_common_term(":label", each) for each in labels)]
    return [*found, DEGRADED_TERM] if outcome.degraded_decision else found


def terms_of_fields(fields: dict[str, Value]) -> list[int]:
    columns = _term_columns({name: (value,) for name, value in fields.items()})
    return [*filter(None, chain.from_iterable(columns))]


def terms_of_events(events: Sequence[Recorded]) -> list[list[int]]:
    """Those of each event. They are worked out a field at a time, so that a value that recurs is digested once."""
    found = [_terms_of_outcome(event) for event in events]
    for indexes, some in alike(events):
        for at, own in zip(indexes, zip(*_term_columns(field_columns(some)), strict=True), strict=False):
            found[at] += filter(None, own)
    return found


def _term_columns(columns: dict[str, Sequence[Value]]) -> list[Iterable[int | None]]:
    """A value that is missing has None. An id and a timestamp have indexes of their own."""
    found: list[Iterable[int | None]] = []
    for name, column in columns.items():
        if name in NAMING_FIELDS:
            continue
        if {str, NoneType}.issuperset(map(type, column)):
            found += _text_columns(name, column)
            continue
        # A decimal takes longer to hash than to print.
        keys = list(map(str, column))
        values = {key: value for key, value in dict(zip(keys, column, strict=True)).items() if value is not None}
        terms = dict(zip(values, terms_of_texts(name, map(text_of, values.values())), strict=True))
        found.append(map(terms.get, keys))
    return found


def _text_columns(name: str, column: Sequence[Any]) -> list[Iterable[int | None]]:
    """There is a second column if an address has another spelling."""
    texts = set(column)
    texts.discard(None)
    terms = dict(zip(texts, terms_of_texts(name, texts), strict=True))
    others = {text: term(name, other) for text in texts if "@" in text for other in spellings(text)[1:]}
    return [map(each.get, column) for each in (terms, others) if each]


def _terms_of_outcome(event: Recorded) -> list[int]:
    outcome = event.outcome
    if not outcome.decision:
        return []
    event_type = event.claim.event_type
    found = [*_terms_of_decision(outcome.decision, event_type)]
    if outcome.given or outcome.reported or outcome.superseded:
        found += later_terms(outcome, event_type)
    if event.claim.received_ms and was_degraded(event):
        found.append(DEGRADED_TERM)
    if outcome.fired or outcome.shadow:
        found += [_common_term(":rule", event.made_by.rules[at].id) for at, _ in (*outcome.fired, *outcome.shadow)]
    if event.lookups or outcome.reported or str in map(type, outcome.features):
        found += [
            _common_term(TEXT, value)
            for value in (*outcome.features, *event.lookups.values(), outcome.reported and outcome.facts.status_reason)
            if isinstance(value, str)
        ]
    return found


@lru_cache(maxsize=1024)
def _terms_of_decision(decision: str, event_type: str | None) -> tuple[int, int]:
    return decided_term(event_type), decision_term(decision, event_type)


def terms_of_search(search: Search) -> list[int]:
    others = [(":rule", search.rule), (":label", None if search.label == "none" else search.label)]
    pairs = (pair for pair in (*search.values, *others) if pair[1] is not None and pair[0] not in NAMING_FIELDS)
    found = [term(name, value) for name, value in pairs]
    found += [decision_term(each, search.event_type) for each in (search.decision, search.told) if each]
    if search.degraded:
        found.append(DEGRADED_TERM)
    return [*found, decided_term(search.event_type)] if search.event_type or search.only_scored else found


def what_changed(note: Note) -> str | None:
    """The note's `what` in the audit trail, if it belongs there."""
    match note:
        case ListNote() if note.list == QUICK_LIST:
            return "switch" if (note.entry or "").startswith(Switch.noun) else "quick_rule"
        case ListNote():
            return "table" if note.list.startswith(TABLE_PREFIX) else "list"
        case ErasureNote():
            return "erasure"
        case DismissalNote():
            return "dismissal"
        case SetupNote():
            return note.what
    return "verdict" if isinstance(note, ReportNote) and "fraud" in note.facts else None


def terms_of_note(note: Note) -> list[int]:
    found = [audit_term(), audit_term(what)] if (what := what_changed(note)) else []
    if isinstance(note, ReportNote):
        found += [_common_term(TEXT, fact) for name, fact in note.facts.items() if is_free_text(name, fact)]
        found += [term(TEXT, word) for word in note.report.words]
    if isinstance(note, DismissalNote):
        found += [term(TEXT, word) for word in words_of(note.text or "")]
    return [*found, term(TEXT, note.entry)] if isinstance(note, ListNote) else found


def hit_row(payment: Recorded) -> tuple[Any, ...] | None:
    outcome = payment.outcome
    if not (outcome.fired or outcome.shadow or outcome.reported or outcome.is_review):
        return None
    rules = payment.made_by.rules
    event_type = payment.claim.event_type
    fraud = outcome.reported_facts.get("fraud")
    is_waiting = outcome.awaits_review and not (payment.hidden or event_type)
    if payment.claim.imported and not fraud:
        return None
    if not (outcome.fired or outcome.shadow or is_waiting or fraud is not None):
        return None
    fields: dict[str, Any] = payment.fields
    if event_type:
        fields = {"merchant_id": fields.get("merchant_id"), "amount": 0, "currency": None}
    return (
        payment.seq,
        payment.claim.timestamp,
        term("merchant_id", fields["merchant_id"]),
        *divmod(round((fields["amount"] or 0) * AMOUNT_SCALE), AMOUNT_LIMB),
        payment.record.arrived_us if is_waiting else None,
        fraud,
        to_json([[(rules[at].id, rules[at].action) for at, _ in hits] for hits in (outcome.fired, outcome.shadow)]),
        (fields["currency"] or "").encode(),
        payment.claim.ruleset,
        *((label_delay_days(payment), payment.claim.imported, outcome.told == "allow") if fraud else [None] * 3),
        event_type,
    )


def label_delay_days(fraud: Recorded) -> int | None:
    """How long its chargeback took. None if it has only an analyst's verdict, or only a label from an undated file."""
    labels = [report for report in standing(fraud.outcome.all_reports) if report.id and "fraud" in report.facts]
    for report in (report for report in labels if report.facts["fraud"]):
        if report.reported_ms is not None:
            days = days_of(report.date_ms - fraud.claim.timestamp)
        elif report.is_row if fraud.claim.imported else fraud.outcome.is_review and report is labels[0]:
            continue
        else:  # The store gave it its date, and could not have done so before it had the payment.
            days = days_of(report.date_ms - fraud.received_us // 1000)
        if days > QUICK_DAYS:
            return days
    return None
