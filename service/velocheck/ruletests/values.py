"""Reads the values of a test file as the types that the rule set gives them."""

import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from velocheck.answers import Shown, to_json
from velocheck.ruletests.cases import About
from velocheck_rules import FieldType, Schema, format_time
from velocheck_rules.diagnostics import quoted, suggest
from velocheck_rules.syntax.documents import Item, Report
from velocheck_rules.syntax.validation import conforms

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})")
_NULLS = ("", "~", "null", "Null", "NULL")
_EXAMPLES: Mapping[FieldType, str] = {
    "string": "one value",
    "number": "a plain number, such as 12.50",
    "list": "a list of items, as in [{quantity: 2}]",
    "bool": "true or false",
    "time": "a time from 1970 to 2999 with its offset, such as 2025-01-06T12:00:00Z",
}


def is_known(name: str, known: Collection[str], noun: str, place: Item, report: Report) -> bool:
    if name not in known:
        report.error(place, f"the rule set has no {noun} {quoted(name)}{suggest(name, known)}")
    return name in known


def read_time(item: Item, report: Report) -> int | None:
    try:
        moment = datetime.fromisoformat(item.text)
        if moment.tzinfo and 1970 <= moment.year < 3000:
            return (moment - _EPOCH) // timedelta(milliseconds=1)
    except ValueError:
        pass
    _refuse(item, "time", report)
    return None


def read_value(item: Item, kind: FieldType, report: Report, repeat: int | None = None) -> Shown:
    """Null once a fault has been reported. `{n}` stands for `repeat`, if that is given."""
    if not isinstance(item.value, str):
        _refuse(item, kind, report)
        return None
    if not item.style and item.text in _NULLS:
        return None
    if kind == "time":
        ms = read_time(item, report)
        return None if ms is None else format_time(ms)
    text = item.text if repeat is None else item.text.replace("{n}", str(repeat))
    if kind == "string":
        return text
    if kind == "number" and _NUMBER.fullmatch(text):
        return Decimal(text)
    if kind == "bool" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    _refuse(item, kind, report)
    return None


def read_expected(item: Item, kind: FieldType, report: Report) -> Shown | About:
    if kind == "number" and item.text.startswith("~") and _NUMBER.fullmatch(item.text[1:]):
        return About(Decimal(item.text[1:]))
    return read_value(item, kind, report)


def read_fields(item: Item, schema: Schema, report: Report, repeat: int, has_clock: bool = True) -> dict[str, Shown]:
    """The service ignores an undeclared field. Here it is an error, since it is most likely a slip."""
    if item.value == "" or not conforms(dict[str, Any], item, report):
        return {}
    fields, types = dict[str, Shown](), schema.by_name
    for name, value in item.mapping.items():
        if name == "timestamp" and has_clock:
            report.error(
                item.keys[name], "the step's clock gives the timestamp; use 'at', 'after' or the case's 'start'"
            )
        elif name in schema.items and isinstance(value.value, list):
            items = [read_fields(each, schema.items[name], report, repeat, has_clock=False) for each in value.value]
            fields[name] = to_json(items).decode()
        elif is_known(name, types, "field", item.keys[name], report):
            fields[name] = read_value(value, types[name], report, repeat)
    return fields


def _refuse(item: Item, kind: FieldType, report: Report) -> None:
    report.error(item, f"expected {_EXAMPLES[kind]}" + (f", not {quoted(item.text)}" if item.text else ""))
