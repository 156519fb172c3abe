"""The description of a rule set, through which its records are read. It is a stored format."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from velocheck.answers import Number, Shown, from_json, to_json
from velocheck.errors import Problem
from velocheck_rules import Row, RuleSet, Schema, Value, format_time
from velocheck_state import Registry

_DESCRIPTIONS_KEPT = 64


def _types(schema: Schema) -> dict[str, str]:
    return dict(zip(schema.names, schema.types, strict=True))


def describe(ruleset: RuleSet) -> dict[str, Any]:
    shown = ("id", "when", "action", "score", "mode", "description")
    return {
        "ruleset": ruleset.id,
        "sources": dict(ruleset.sources),
        "fields": _types(ruleset.transaction),
        "features": _types(ruleset.features),
        "rules": [{key: getattr(rule, key) for key in shown} | {"names": list(rule.names)} for rule in ruleset.rules],
        "thresholds": dict(ruleset.thresholds),
    }


def show(value: Value, kind: str) -> Shown:
    return format_time(value) if kind == "time" and isinstance(value, int) else value


class RuleSummary(NamedTuple):
    id: str
    action: str | None
    score: Number


class Description:
    """`public` is what `describe` gives. `histories` are the ids of those that the rule set writes."""

    def __init__(self, public: dict[str, Any], events: dict[str, dict[str, str]], histories: list[str]) -> None:
        self.public, self.events, self.histories = public, events, histories
        self.id: str = public["ruleset"]
        self.features: tuple[str, ...] = tuple(public["features"])
        self.time_features = [name for name, kind in public["features"].items() if kind == "time"]
        self.rules = [RuleSummary(rule["id"], rule["action"], rule["score"]) for rule in public["rules"]]

    @classmethod
    def of(cls, ruleset: RuleSet, histories: list[str]) -> "Description":
        return cls(describe(ruleset), {name: _types(schema) for name, schema in ruleset.events.items()}, histories)

    def encode(self) -> bytes:
        return to_json([self.public, self.events, self.histories])

    def schema(self, event_type: str | None) -> Schema:
        types: Any = self.public["fields"] if event_type is None else self.events[event_type]
        return Schema(tuple(types), tuple(types.values()))

    def fields(self, row: Sequence[Value], event_type: str | None = None) -> dict[tuple[str, str], Value]:
        """The values of one of this rule set's rows, by (name, type)."""
        types = self.public["fields"] if event_type is None else self.events[event_type]
        return dict(zip(types.items(), row, strict=True))

    def named(self, row: Sequence[Value], event_type: str | None = None) -> dict[str, Value]:
        """The values of one of this rule set's rows, by name."""
        return dict(zip(self.public["fields"] if event_type is None else self.events[event_type], row, strict=True))

    def row_for(self, row: Sequence[Value], schema: Schema, event_type: str | None = None) -> Row:
        """An event's values under another rule set's schema. Those that this one `lacks` are missing."""
        return tuple(map(self.fields(row, event_type).get, zip(schema.names, schema.types, strict=True)))

    def lacks(self, schema: Schema) -> set[str]:
        """The fields of another rule set's transactions that are not declared here, or not with the same type."""
        return {name for name, kind in _types(schema).items() if self.public["fields"].get(name) != kind}


class Catalog:
    """Descriptions by rule set id, from memory or else from Redis."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._known: dict[str, Description] = {}

    def add(self, description: Description) -> None:
        self._known.pop(description.id, None)
        self._known[description.id] = description
        if len(self._known) > _DESCRIPTIONS_KEPT:
            del self._known[next(iter(self._known))]

    async def find(self, ruleset_id: str) -> Description | None:
        if ruleset_id not in self._known and (encoded := await self._registry.description(ruleset_id)):
            self.add(Description(*from_json(encoded)))
        return self._known.get(ruleset_id)

    async def of(self, ruleset_id: str) -> Description:
        description = await self.find(ruleset_id)
        if description is None:
            raise Problem(503, f"the rule set {ruleset_id} that answered this id is not in Redis yet: try again")
        return description
