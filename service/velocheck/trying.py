"""Runs a condition over past payments, with the values that their features had then.

The console's trial, the preview of a quick rule and the limit on unapproved rules all count with this. A backtest
takes its stored aggregates from here too.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple, TypeVar

from velocheck.errors import bad_field
from velocheck.explain import definitions_of
from velocheck.records.description import Description
from velocheck.records.recorded import Recorded
from velocheck_rules import RuleSet, Value

T = TypeVar("T")

MAX_CONDITION_CHARACTERS = 2000
SAMPLE_SIZE = 10_000
"""A period with up to this many payments is counted exactly."""
_ROWS_PER_TURN = 20
_Z = 1.96


def interval(hits: int, judged: int) -> tuple[float, float]:
    """Wilson's 95% interval for the share of hits among all payments, from a sample. It holds for few hits too."""
    middle = hits + _Z**2 / 2
    reach = _Z * math.sqrt(hits * (judged - hits) / max(1, judged) + _Z**2 / 4)
    return max(0.0, (middle - reach) / (judged + _Z**2)), min(1.0, (middle + reach) / (judged + _Z**2))


async def in_turns(items: Sequence[T]) -> AsyncIterator[T]:
    """Lets the worker score between every few."""
    for at, item in enumerate(items):
        if at % _ROWS_PER_TURN == 0:
            await asyncio.sleep(0)
        yield item


def read_when(when: object) -> str:
    if not isinstance(when, str) or not when.strip():
        raise bad_field("when", 'expected a condition, such as "amount > 500"')
    if len(when) > MAX_CONDITION_CHARACTERS:
        raise bad_field("when", f"longer than the limit of {MAX_CONDITION_CHARACTERS:,} characters")
    return when.strip()


class Names:
    """Some of the active rules' fields and features. A past payment has them if they meant the same then."""

    def __init__(self, ruleset: RuleSet, names: Sequence[str], event_type: str | None = None) -> None:
        self._ruleset = ruleset
        self._event_type = event_type
        fields = ruleset.events[event_type] if event_type else ruleset.transaction
        types = fields.by_name | ruleset.deciders[event_type].features.by_name
        self.types = {name: types[name] for name in names if name in types}
        self._lacking: dict[str, list[str]] = {}
        self._places: dict[str, list[int]] = {}

    async def are_in(self, made_by: Description) -> bool:
        return not await self.lacking_in(made_by)

    async def lacking_in(self, made_by: Description) -> list[str]:
        """Those that this earlier rule set did not have, or that meant something else in it."""
        if made_by.id not in self._lacking:
            then = await definitions_of(made_by.id, made_by.public["sources"])
            now = await definitions_of(self._ruleset.id, self._ruleset.sources)
            if self._event_type:
                features = made_by.public.get("event_features", {}).get(self._event_type, {})
                types = made_by.events.get(self._event_type, {}) | features
            else:
                types = made_by.public["fields"] | made_by.public["features"]
            self._lacking[made_by.id] = [
                name for name, kind in self.types.items() if types.get(name) != kind or not then.agrees(now, name)
            ]
        return self._lacking[made_by.id]

    def values_in(self, event: Recorded) -> list[Value]:
        """For names that are all features. One that the event's rules did not have is None."""
        places = self._places.get(event.claim.ruleset)
        if places is None:
            had = event.made_by.features.get(self._event_type, ())
            places = self._places[event.claim.ruleset] = [had.index(each) if each in had else -1 for each in self.types]
        stored = [*event.outcome.features, None]
        return [stored[at] for at in places]


class Ruling(NamedTuple):
    """A payment `is_protected` if an `allow` rule fires on it, so that a new rule would not stop it."""

    decision: str
    is_protected: bool


class PresentRules:
    """What the active rules make of past payments. `listed_for` gives what they would have read of their lists."""

    def __init__(self, ruleset: RuleSet, listed_for: Callable[[RuleSet, Recorded], list[Value] | None]) -> None:
        self._ruleset = ruleset
        self._listed_for = listed_for
        self._aggregates = Names(ruleset, [each.name for each in ruleset.deciders[None].aggregates])
        self._live = {(rule.id, rule.when, rule.action) for rule in ruleset.rules if rule.mode == "live"}

    async def on(self, payment: Recorded) -> Ruling:
        """What the rules said then, unless they have changed and can be run again.

        Entries may have left the managed lists, so a hit of a rule that is still there as it was is taken to stand.
        """
        ruleset = self._ruleset
        made_by = payment.made_by
        outcome = payment.outcome
        fired = [made_by.public["rules"][at] for at, _ in outcome.fired]
        then = Ruling(outcome.decision, any(rule["action"] == "allow" for rule in fired))
        if made_by.id == ruleset.id or payment.claim.blanked or not await self._aggregates.are_in(made_by):
            return then
        values = payment.values
        if any(values.get(name) is None for name in ruleset.settings.required):
            return then
        deciding = (rule for rule in fired if rule["action"] == outcome.decision)
        if any((rule["id"], rule["when"], rule["action"]) in self._live for rule in deciding):
            return then
        listed = self._listed_for(ruleset, payment)
        if listed is None:
            return then
        row = made_by.row_for(payment.claim.row, ruleset.transaction)
        verdict = ruleset.evaluate(row, self._aggregates.values_in(payment), listed, frozenset())
        return Ruling(verdict.decision, any(ruleset.rules[at].action == "allow" for at, _ in verdict.fired))
