"""One card. The marks in each answer say which payments it saw, and every other value follows from those."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf

from velocheck_loadtest.chaos.ledger import Entry, Fact, Ledger, Violation
from velocheck_loadtest.chaos.workload import BLOCK_ABOVE, LONG_DAYS, OLD_SLOT, PROBE_SLOT


def check(ledger: Ledger, entries: list[Entry], probe: Entry) -> Iterator[Violation]:
    recent = [entry for entry in entries if entry.payment.slot != OLD_SLOT]
    answered = sorted((entry for entry in recent if entry.answer), key=lambda entry: entry.value("card_count"))
    for reader in answered:
        yield from _values(ledger, reader, recent)
    yield from _erasure(ledger, probe)
    if ledger.card_erased(probe):
        return
    yield from _order(ledger, answered, recent)
    for entry in recent:
        if entry.owed and not _saw(probe, entry):
            yield ledger.blame("lost", entry, "the card's final totals lack it")
    for reader in answered:
        for entry in entries:
            yield from (
                _reach(ledger, reader, entry) if entry.payment.slot == OLD_SLOT else _facts(ledger, reader, entry)
            )


def _saw(reader: Entry, entry: Entry, feature: str = "card_marks") -> int:
    return entry.payment.times_in(reader.value(feature))


def _values(ledger: Ledger, reader: Entry, recent: list[Entry]) -> Iterator[Violation]:
    assert reader.answer
    for entry in recent:
        for feature in ("card_marks", "card_live", "card_frauds"):
            if reader.value(feature) >= 0 and (times := _saw(reader, entry, feature)) > 1:
                kind = "feedback counted twice" if feature == "card_frauds" else "counted twice"
                yield ledger.blame(kind, entry, f"{feature} of {reader.payment.id} holds it {times} times")
    seen = [entry.payment for entry in recent if entry is reader or _saw(reader, entry)]
    expected = {
        "card_marks": sum(4**payment.slot for payment in seen),
        "card_count": len(seen),
        "card_sum": sum(payment.amount for payment in seen),
        "decision": "block" if len(seen) > BLOCK_ABOVE else "review" if reader.payment.risky else "allow",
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
    due = old.answered_at < reader.sent_at or (old.owed and reader.payment.slot == PROBE_SLOT)
    allowed = (0,) if reader.value("days") != LONG_DAYS else (1,) if due else (0, 1)
    if extra not in allowed:
        detail = f"card_reach of {reader.payment.id}, sent at {reader.sent_at:.2f} s, holds it {extra} times"
        yield ledger.blame("counted twice" if extra > 1 else "old payment trimmed or lost", old, detail)


def _facts(ledger: Ledger, reader: Entry, entry: Entry) -> Iterator[Violation]:
    """Feedback shows in every answer asked for after it was accepted, and in none given before it was sent."""
    counted = _saw(reader, entry)
    shown: dict[Fact, int] = {"fraud": _saw(reader, entry, "card_frauds")}
    shown["declined"] = counted - _saw(reader, entry, "card_live")
    # Feedback that came before its payment need not show until that payment's answer is stored.
    known = min(entry.answered_at, entry.exported_at) < reader.sent_at or reader.payment.slot == PROBE_SLOT
    for fact, shows in shown.items():
        report = entry.reports.get(fact)
        sent_at, accepted_at = (report.sent_at, report.accepted_at) if report else (inf, inf)
        where = f"{reader.payment.id}, sent at {reader.sent_at:.2f} s,"
        if shows and sent_at >= min(reader.answered_at, reader.exported_at):
            yield ledger.blame("feedback invented", entry, f"{where} sees it as {fact}, which nobody had reported")
        if not shows and counted and known and accepted_at < reader.sent_at:
            yield ledger.blame("feedback lost", entry, f"{where} does not see it as {fact}")


def _erasure(ledger: Ledger, probe: Entry) -> Iterator[Violation]:
    if erasure := ledger.erasures.get(probe.payment.card):
        features = ("card_marks", "card_live", "card_frauds") if erasure.field == "card_id" else ("device_live",)
        for entry in erasure.gone:
            for feature in features:
                if _saw(probe, entry, feature):
                    yield ledger.blame("erasure undone", entry, f"{feature} holds it at the end")
