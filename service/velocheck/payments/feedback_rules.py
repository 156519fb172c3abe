"""Runs the rules that have `stage: feedback`."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from velocheck.answers import to_json
from velocheck.notes import Notes
from velocheck.records.codec import Ruling, to_hits
from velocheck.records.ledger import Report, taking_effect
from velocheck.rulesets.bound import NO_FACTS, BoundRules
from velocheck_rules import TABLE_PREFIX, Facts, Row, Rule, Value
from velocheck_state import Lists, text_of

RULINGS_KEPT = 4
Additions = Sequence[tuple[int, str]]
"""For each entry that is to be added to a managed list, the index of the rule that adds it, and the entry."""


class Subject(NamedTuple):
    """A payment as it stood before a report: its `features` by name, its `facts`, and those already `reported`."""

    row: Row
    features: Mapping[str, Value]
    facts: Facts
    reported: Mapping[str, Any]
    rulings: Sequence[Ruling]
    ledger: Sequence[Report]


class Ruled(NamedTuple):
    """`rulings` are to be stored with the payment. The ruling `is_new` unless the report changed nothing."""

    ruling: Ruling | None
    rulings: Sequence[Ruling]
    is_new: bool = False

    @property
    def fired(self) -> list[str]:
        return [hit.id for hit in self.ruling.rules] if self.ruling and self.is_new else []


def may_add(rule: Rule, changed: set[str]) -> bool:
    """News of another fact must not put back an entry that somebody has since removed."""
    return rule.add_to is not None and not (rule.facts and rule.facts.isdisjoint(changed))


class FeedbackRules:
    def __init__(self, lists: Lists, notes: Notes) -> None:
        self._lists = lists
        self._notes = notes

    async def run(self, rules: BoundRules, subject: Subject, report: Report, at_ms: int | None) -> Ruled:
        """Call it before the facts are stored, so that a retry after a crash makes the additions, which are idempotent.

        `at_ms` is when the report came, if that is not now.
        """
        ruleset = rules.ruleset
        before = subject.facts.by_name
        dated = [] if report.reported_ms is None else [report.reported_ms]
        digest = blake2b(to_json([*sorted(report.facts.items()), *dated]), digest_size=6).hexdigest()
        # A repeated report may since have been overridden, and must then not act again.
        news = {} if report in subject.ledger else taking_effect(report, subject.ledger)
        facts = subject.facts.updated(news)
        # A repeat of a file's row or of a dated report is known for one, so any other is news even if it only confirms.
        changed = {name for name in news if dated or report.is_row or before.get(name) != facts.by_name.get(name)}
        if not changed and (earlier := next((each for each in subject.rulings if each.digest == digest), None)):
            return Ruled(earlier, subject.rulings)
        ruling = Ruling(digest, "allow", [], [])
        # A repeated report whose ruling is no longer kept is judged again, to no effect.
        if changed or report.facts.keys() <= subject.reported.keys():
            at_ms = rules.mode.clock() if at_ms is None else at_ms
            listed = await self._listed(rules, subject.row, at_ms)
            warming = frozenset(rules.warming(at_ms))
            date_ms = min(report.date_ms, at_ms) if dated else at_ms
            verdict = ruleset.evaluate_feedback(subject.row, subject.features, facts, listed, warming, date_ms)
            hits = (to_hits(rules.description, fired, verdict.points) for fired in (verdict.fired, verdict.shadow))
            ruling = Ruling(digest, verdict.decision, *hits)
            additions = [each for each in verdict.additions if changed and may_add(ruleset.rules[each[0]], changed)]
            await self.add(rules, additions, at_ms, max(at_ms - report.date_ms, 0) if dated else 0)
        others = [each for each in subject.rulings if each.digest != digest]
        return Ruled(ruling, [*others, ruling][-RULINGS_KEPT:], bool(changed))

    async def add(self, rules: BoundRules, additions: Additions, from_ms: int, age_ms: int = 0) -> None:
        """Makes the additions of rules of either stage, which last from this time, less the age of their cause."""
        now_ms = rules.mode.clock()
        for at, entry in additions:
            rule = rules.ruleset.rules[at]
            assert rule.add_to is not None
            for_ms = None if rule.add_to.for_ms is None else rule.add_to.for_ms - age_ms
            if for_ms is not None and for_ms <= 0:
                continue
            name = rule.add_to.list
            entry = rules.ruleset.managed_key(name, entry)
            change = await self._lists.add(name, entry, now_ms, from_ms, for_ms, rule.id)
            await self._notes.list_changed(now_ms, f"rule {rule.id}", name, entry, change)

    async def _listed(self, rules: BoundRules, row: Row, at_ms: int) -> list[Value]:
        answers: list[Value] = []
        for asked, key in zip(
            rules.ruleset.feedback_memberships, rules.feedback_keys(row, NO_FACTS, None), strict=True
        ):
            entry = await self._lists.get_for_rule(asked.list, text_of(key), rules.mode.clock()) if key else None
            if asked.list.startswith(TABLE_PREFIX):
                answers.append(entry.note if entry else None)
            else:
                answers.append(bool(entry and (entry.until_ms is None or at_ms < entry.until_ms)) if key else None)
        return answers
