"""One merchant. It has too many payments for marks, so the counts in its answers give the order in which they came.

A lost payment makes a count repeat. A gap is a payment counted twice, unless it is one whose answer nobody saw, or
was given during a rebuild. The cards say which of those were counted, and together they must fill the gaps exactly.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import accumulate, combinations
from math import inf
from typing import NamedTuple

from velocheck_loadtest.chaos.ledger import Entry, Ledger, Violation
from velocheck_loadtest.chaos.workload import LATEST


class _Gap(NamedTuple):
    before: Entry
    size: int
    amount: Decimal


def check(ledger: Ledger, entries: list[Entry], probes: Mapping[str, Entry]) -> Iterator[Violation]:
    """`probes` has the last payment of each card."""
    answered = sorted((entry for entry in entries if entry.is_exact), key=lambda entry: entry.value("merchant_count"))
    unseen: list[Entry] = []
    unknowable: list[Entry] = []
    for entry in entries:
        if entry.is_exact:
            continue
        if ledger.card_erased(entry):
            (unseen if entry.answer else unknowable).append(entry)
        elif _finally(entry, probes, "card_marks"):
            unseen.append(entry)
    gaps: list[_Gap] = []
    yield from _replay(ledger, answered, unseen + unknowable, gaps)
    yield from _gaps(ledger, entries, gaps, unseen, unknowable)
    yield from _facts(ledger, entries, probes)


def _finally(entry: Entry, probes: Mapping[str, Entry], feature: str) -> int:
    return entry.payment.times_in(probes[entry.payment.card].value(feature))


def _replay(ledger: Ledger, answered: list[Entry], unseen: list[Entry], gaps: list[_Gap]) -> Iterator[Violation]:
    """Works out each answer from the one before it, and adds to `gaps`."""
    count = 0
    total = Decimal(0)
    unseen = sorted(unseen, key=lambda other: other.sent_at)
    sent_at = [other.sent_at for other in unseen]
    newest = list(accumulate((other.payment.timestamp for other in unseen), max))
    by_time: list[tuple[int, int, Decimal]] = []
    for at, entry in enumerate(answered):
        assert entry.answer
        payment = entry.payment
        features = entry.answer.features
        skipped = entry.value("merchant_count") - count - 1
        if skipped < 0:
            detail = f"it and {answered[at - 1].payment.id} both got merchant_count {entry.value('merchant_count')}"
            yield ledger.blame("lost at a merchant", entry, detail)
        if skipped > 0:
            gaps.append(_Gap(entry, skipped, Decimal(features["merchant_sum"] or 0) - total - payment.amount))
            total += gaps[-1].amount
        count += skipped + 1
        total += payment.amount
        insort(by_time, (payment.timestamp, count, payment.amount))
        del by_time[:-LATEST]
        expected = {"merchant_sum": total}
        oldest = by_time[0][0] if len(by_time) == LATEST else -inf
        earlier = bisect_left(sent_at, entry.seen_at)
        if not (gaps and earlier and newest[earlier - 1] >= oldest):
            expected["merchant_latest"] = sum((amount for _, _, amount in by_time), Decimal(0))
            got = features["merchant_latest"]
            if got != expected["merchant_latest"] and got in _rebuilt_sums(ledger, answered[: at + 1], oldest):
                del expected["merchant_latest"]
        for name, value in expected.items():
            # A payment counted twice is among the latest too, and `_gaps` names that cause.
            if features[name] != value and sum(gap.size for gap in gaps) <= len(unseen):
                yield ledger.blame("wrong value", entry, f"got {name} {features[name]}, and should have got {value}")


def _rebuilt_sums(ledger: Ledger, counted: list[Entry], oldest: float) -> set[Decimal]:
    """What the latest of these may add up to, if the window begins among the payments of the instant `oldest`.

    Two of them that were in flight together have no right order, and a rebuild may give them the other one.
    """
    lost_at = max((at for at in ledger.losses if at < counted[-1].seen_at), default=-inf)
    later = [entry for entry in counted if entry.payment.timestamp > oldest]
    tied = [entry for entry in counted if entry.payment.timestamp == oldest]
    room = LATEST - len(later)

    def may_swap(first: Entry, second: Entry) -> bool:
        return second.sent_at < min(first.seen_at, lost_at)

    kept = tied[-room:]
    rivals = [entry for entry in tied[:-room] if any(may_swap(entry, other) for other in kept)] + kept
    sums = set()
    for choice in combinations(rivals, room):
        passed = ((first, second) for first in choice for second in tied[tied.index(first) :] if second not in choice)
        if all(may_swap(*pair) for pair in passed):
            sums.add(sum((entry.payment.amount for entry in (*later, *choice)), Decimal(0)))
    return sums


def _gaps(
    ledger: Ledger, entries: list[Entry], gaps: list[_Gap], unseen: list[Entry], unknowable: list[Entry]
) -> Iterator[Violation]:
    """An erased card cannot say whether it counted a payment, so every choice of the `unknowable` is tried."""
    extra = sum(gap.size for gap in gaps) - len(unseen)
    amount = sum(gap.amount for gap in gaps) - sum(entry.payment.amount for entry in unseen)
    choices = combinations(unknowable, extra) if extra >= 0 else ()
    if any(sum(entry.payment.amount for entry in choice) == amount for choice in choices):
        return
    detail = f"the merchant has {extra:+} payments, worth {amount:+}, against its cards"
    if extra < 0:
        suspects = [entry for entry in unseen if entry.payment.amount == -amount] or unseen
        yield ledger.blame("lost at a merchant", suspects[0], f"{detail}; this may be one that it lacks")
        return
    explained = {entry.payment.amount for entry in unseen}
    unexplained = [gap for gap in gaps if gap.amount not in explained] or gaps
    amounts = {amount, *(gap.amount for gap in unexplained if gap.size == 1)}
    if suspects := [entry for entry in entries if entry.payment.amount in amounts]:
        yield ledger.blame("counted twice at a merchant", suspects[0], f"{detail}; a gap has this one's amount")
    else:
        detail += f"; {unexplained[0].size} came just before this one"
        yield ledger.blame("counted twice at a merchant", unexplained[0].before, detail)


def _facts(ledger: Ledger, entries: list[Entry], probes: Mapping[str, Entry]) -> Iterator[Violation]:
    """In the end the merchant has the feedback that its cards have, unless erasure or a refusal left them apart."""
    for entry in entries:
        if ledger.card_erased(entry) or not all(report.is_settled for report in entry.reports.values()):
            return
    frauds = sum(_finally(entry, probes, "card_frauds") for entry in entries)
    declined = sum(_finally(entry, probes, "card_marks") - _finally(entry, probes, "card_live") for entry in entries)
    for probe in (entry for entry in entries if entry.payment.is_probe):
        for name, expected in (("frauds", frauds), ("live", probe.value("merchant_count") - declined)):
            if (got := probe.value(f"merchant_{name}")) != expected:
                detail = f"got merchant_{name} {got}, and its cards have {expected}"
                yield ledger.blame("feedback differs at a merchant", probe, detail)
