"""Tries a condition on the reservoir sample."""

import asyncio
from collections.abc import Mapping

import msgspec

from velocheck.answers import Decision, ShownField, to_json
from velocheck.engine import Engine
from velocheck.errors import bad_field
from velocheck.explain import named_values
from velocheck_rules import FieldType, RuleError, Value
from velocheck_rules.language.held import typed

MAX_CONDITION_CHARACTERS = 2000
_EXAMPLES = 5
_ROWS_PER_TURN = 20


class Trial(msgspec.Struct):
    """Of the `sampled` transactions the condition was true for `hits`, and null for `unknown`.

    `allowed` of the hits were allowed at the time. `other_rules` of the sample were decided under another rule set
    than the active one, so a feature may be missing from them or have meant something else.
    """

    sampled: int
    hits: int
    unknown: int
    allowed: int
    other_rules: int
    examples: list[Decision]


async def try_condition(engine: Engine, when: object) -> Trial:
    if not isinstance(when, str) or not when.strip():
        raise bad_field("when", 'expected a condition, such as "amount > 500"')
    if len(when) > MAX_CONDITION_CHARACTERS:
        raise bad_field("when", f"longer than the limit of {MAX_CONDITION_CHARACTERS:,} characters")
    ruleset = engine.ruleset
    try:
        holds = ruleset.condition(when)
    except RuleError as error:
        raise bad_field("when", str(error)) from None
    schemas = (ruleset.transaction, ruleset.features)
    types = {
        name: kind for schema in schemas for name, kind in zip(schema.names, schema.types, strict=True) if name in when
    }

    sample = await engine.decisions.sample()
    hits, unknown = [], 0
    for index, decision in enumerate(sample):
        if index % _ROWS_PER_TURN == 0:
            await asyncio.sleep(0)
        result = holds(_values(decision, types))
        unknown += result is None
        if result:
            hits.append(decision)
    return Trial(
        sampled=len(sample),
        hits=len(hits),
        unknown=unknown,
        allowed=sum(hit.decision == "allow" for hit in hits),
        other_rules=sum(decision.ruleset != ruleset.id for decision in sample),
        examples=sorted(hits, key=lambda hit: hit.timestamp, reverse=True)[:_EXAMPLES],
    )


def _values(decision: Decision, types: Mapping[str, FieldType]) -> dict[str, Value]:
    shown = named_values(decision)
    return {name: _value(shown.get(name), kind) for name, kind in types.items()}


def _value(shown: ShownField, kind: FieldType) -> Value:
    """Null for a value that an earlier rule set gave another type."""
    if kind == "list":
        return to_json(shown).decode() if isinstance(shown, list) else None
    return typed(shown, kind)
