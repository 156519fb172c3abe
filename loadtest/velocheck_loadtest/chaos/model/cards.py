"""One card. The marks in each answer say which payments it saw, and every other value follows from those."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf

from velocheck_loadtest.chaos.ledger import Entry, Fact, Ledger, Report, Violation
from velocheck_loadtest.chaos.workload import BLOCK_ABOVE, LONG_DAYS, OLD_SLOT

_NO_REPORT = Report(inf)


def check(ledger: Ledger, entries: list[Entry]) -> Iterator[Violation]:
    recent = [entry for entry in entries if entry.payment.slot != OLD_SLOT]
    answered = sorted((entry for entry in recent if entry.is_exact), key=lambda entry: entry.value("card_count"))
    for reader in recent:
        yield from _once(ledger, reader, recent)
    for reader in answered:
        yield from _values(ledger, reader, recent)
        yield from _erasure(ledger, reader)
    if ledger.card_erased(entries[0]):
        return
    yield from _order(ledger, answered, recent)
    for reader in answered:
        for entry in recent:
            if _is_due(reader, entry) and not _saw(reader, entry):
                yield ledger.blame("lost", entry, f"{reader.payment.id}, sent at {reader.sent_at:.2f} s, lacks it")
    for reader in answered:
        for entry in entries:
            yield from (
                _reach(ledger, reader, entry) if entry.payment.slot == OLD_SLOT else _facts(ledger, reader, entry)
            )


def _saw(reader: Entry, entry: Entry, feature: str = "card_marks") -> int:
    return entry.payment.times_in(reader.value(feature))


def _is_due(reader: Entry, entry: Entry) -> bool:
    """Probes come after all else, in the order of their slots, and when all that is owed has been counted."""
    if reader.payment.is_probe or entry.payment.is_probe:
        return entry.owed and entry.payment.slot < reader.payment.slot
    return entry.answered_at < reader.sent_at


def _once(ledger: Ledger, reader: Entry, recent: list[Entry]) -> Iterator[Violation]:
    """Not even an answer that is given during a rebuild may hold a payment twice."""
    for entry in recent:
        for feature in ("card_marks", "card_live", "card_frauds"):
            if reader.value(feature) >= 0 and (times := _saw(reader, entry, feature)) > 1:
                kind = "feedback counted twice" if feature == "card_frauds" else "counted twice"
                yield ledger.blame(kind, entry, f"{feature} of {reader.payment.id} holds it {times} times")


def _values(ledger: Ledger, reader: Entry, recent: list[Entry]) -> Iterator[Violation]:
    assert reader.answer
    seen = [entry.payment for entry in recent if entry is reader or _saw(reader, entry)]
    is_blocked = len(seen) > BLOCK_ABOVE or reader.payment.card in ledger.blocked
    expected = {
        "card_marks": sum(4**payment.slot for payment in seen),
        "card_count": len(seen),
        "card_sum": sum(payment.amount for payment in seen),
        "decision": "block" if is_blocked else "review" if reader.payment.risky else "allow",
    }
    given = {"decision": reader.answer.decision, **reader.answer.features}
    for name, value in expected.items():
        if given[name] != value:
            yield ledger.blame("wrong value", reader, f"got {name} {given[name]}, and should have got {value}")


def _order(ledger: Ledger, answered: list[Entry], recent: list[Entry]) -> Iterator[Violation]:
    """Redis counts a card's payments one at a time, so each sees all that the one before it saw."""
    for before, after in pairwise(answered):
        for entry in recent:
            if _saw(before, entry) and not _saw(after, entry):
                yield ledger.blame("lost", entry, f"{before.payment.id} saw it, and then {after.payment.id} did not")
        if _saw(before, after):
            yield ledger.blame("wrong value", after, f"it saw {before.payment.id}, which had already seen it")


def _reach(ledger: Ledger, reader: Entry, old: Entry) -> Iterator[Violation]:
    """The long window holds the card's old payment, even though some servers have had only the short one."""
    extra = reader.value("card_reach") - reader.value("card_marks")
    allowed = (0,) if reader.value("days") != LONG_DAYS else (1,) if _is_due(reader, old) else (0, 1)
    if extra not in allowed:
        detail = f"card_reach of {reader.payment.id}, sent at {reader.sent_at:.2f} s, holds it {extra} times"
        yield ledger.blame("counted twice" if extra > 1 else "old payment trimmed or lost", old, detail)


def _facts(ledger: Ledger, reader: Entry, entry: Entry) -> Iterator[Violation]:
    """Feedback shows in every answer from its acceptance to its undoing, and in none outside its requests."""
    counted = _saw(reader, entry)
    shown: dict[Fact, int] = {"fraud": _saw(reader, entry, "card_frauds")}
    shown["declined"] = counted - _saw(reader, entry, "card_live")
    # Feedback that came before its payment need not show until that payment's answer is stored.
    known = entry.seen_at < reader.sent_at or reader.payment.is_probe
    given_at = reader.seen_at
    for fact, shows in shown.items():
        report = entry.reports.get(fact, _NO_REPORT)
        where = f"{reader.payment.id}, sent at {reader.sent_at:.2f} s,"
        if shows and report.sent_at >= given_at:
            yield ledger.blame("feedback invented", entry, f"{where} sees it as {fact}, which nobody had reported")
        if shows and report.undone_at < reader.sent_at:
            yield ledger.blame("undo lost", entry, f"{where} still sees it as {fact}")
        if not shows and counted and known and report.accepted_at < reader.sent_at and report.undo_sent_at >= given_at:
            yield ledger.blame("feedback lost", entry, f"{where} does not see it as {fact}")


def _erasure(ledger: Ledger, reader: Entry) -> Iterator[Violation]:
    erasure = ledger.erasures.get(reader.payment.card)
    if erasure and (reader.payment.is_probe or erasure.finished_at < reader.sent_at):
        features = ("card_marks", "card_live", "card_frauds") if erasure.field == "card_id" else ("device_live",)
        for entry in erasure.gone:
            for feature in features:
                if _saw(reader, entry, feature):
                    yield ledger.blame("erasure undone", entry, f"{feature} of {reader.payment.id} holds it")
