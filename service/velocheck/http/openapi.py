"""The OpenAPI document: what FastAPI makes of the routes, plus the bodies, which depend on the rule set."""

from typing import Any

from velocheck.engine.parsing import MAX_STRING, STATUSES
from velocheck.http.schemas import Json, reference
from velocheck.inputs import MAX_BATCH_ITEMS
from velocheck_rules import RuleSet, Schema

_TYPES: dict[str, Json] = {
    "string": {"type": ["string", "integer"], "maxLength": MAX_STRING},
    "number": {
        "type": ["number", "string"],
        "exclusiveMinimum": -(10**14),
        "exclusiveMaximum": 10**14,
        "description": 'A number, or text such as "12.50".',
    },
    "bool": {"type": ["boolean"]},
    "time": {"type": ["string", "number"], "description": "RFC 3339 with an offset, or epoch seconds or milliseconds."},
}
_ID: Json = {**_TYPES["string"], "minLength": 1}
_EXAMPLES: Json = {"string": "a1", "number": 12.5, "bool": True, "time": "2026-03-01T12:00:00Z"}

_FIXED: Json = {
    "Problem": {
        "description": "An error, as in RFC 9457.",
        "type": "object",
        "required": ["type", "title", "status", "detail"],
        "properties": {
            "type": {"type": "string"},
            "title": {"type": "string"},
            "status": {"type": "integer"},
            "detail": {"type": "string"},
            "field": {"type": "string", "description": "The field at fault, where there is one."},
        },
    },
    "Batch": {
        "type": "object",
        "required": ["transactions"],
        "properties": {
            "transactions": {"type": "array", "maxItems": MAX_BATCH_ITEMS, "items": reference("Transaction")}
        },
    },
    "BatchResults": {
        "type": "object",
        "required": ["results"],
        "properties": {"results": {"type": "array", "items": {"oneOf": [reference("Answer"), reference("Problem")]}}},
    },
    "Feedback": {
        "description": "Give at least one fact. Once the id is forgotten, give `transaction` too, with its timestamp.",
        "type": "object",
        "required": ["id"],
        "properties": {
            "id": _ID,
            "fraud": {"type": ["boolean", "null"]},
            "status": {"enum": [*STATUSES, None]},
            "status_reason": {**_TYPES["string"], "type": ["string", "integer", "null"]},
            "transaction": {"anyOf": [reference("Transaction"), {"type": "null"}]},
        },
        "examples": [{"id": "a1", "fraud": True}],
    },
    "Erase": {
        "type": "object",
        "required": ["field", "value"],
        "properties": {"field": {"type": "string"}, "value": {"type": ["string", "number", "boolean"]}},
        "examples": [{"field": "card_id", "value": "a1"}],
    },
}


def gather_definitions(document: Json) -> Json:
    """Move the `$defs` that routes carry into the components, where their references point."""
    schemas = document.setdefault("components", {}).setdefault("schemas", {})

    def walk(node: Any) -> None:
        if isinstance(node, dict):
            schemas.update(node.pop("$defs", {}))
            for child in node.values():
                walk(child)

    walk(document["paths"])
    schemas.update(_FIXED)
    return document


def with_bodies(document: Json, ruleset: RuleSet) -> Json:
    events = {f"Event.{name}": _object(schema, {"id"}) for name, schema in ruleset.events.items()}
    bodies = {
        "Transaction": _transaction(ruleset),
        "Event": {"anyOf": [reference(name) for name in events]} if events else {"type": "object"},
        **events,
    }
    components = document["components"]
    return {**document, "components": {**components, "schemas": components["schemas"] | bodies}}


def _transaction(ruleset: RuleSet) -> Json:
    required = {"id", *ruleset.settings.required} - {"amount"}
    schema = _object(ruleset.transaction, required)
    schema["properties"]["amount_minor"] = {
        "type": ["integer", "string", "null"],
        "description": "In place of `amount`: whole minor units of `currency`, by ISO 4217.",
    }
    schema["anyOf"] = [{"required": ["amount"]}, {"required": ["amount_minor", "currency"]}]
    schema["examples"][0]["amount"] = _EXAMPLES["number"]
    return schema


def _object(schema: Schema, required: set[str]) -> Json:
    fields = dict(zip(schema.names, schema.types, strict=True))
    return {
        "description": 'Absent, null and "" all mean missing. Undeclared fields are ignored.',
        "type": "object",
        "required": [name for name in fields if name in required],
        "properties": {name: _field(_TYPES[type_], name in required) for name, type_ in fields.items()},
        "examples": [{name: _EXAMPLES[type_] for name, type_ in fields.items() if name in required}],
    }


def _field(schema: Json, required: bool) -> Json:
    return {**schema, "minLength": 1} if required else {**schema, "type": [*schema["type"], "null"]}
