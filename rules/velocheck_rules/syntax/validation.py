"""Holds a part of a rule file to its model, and words each fault for the place where it stands."""

import re
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from velocheck_rules.diagnostics import nearest, one_of, quoted, suggest
from velocheck_rules.syntax.documents import Item, Report
from velocheck_rules.syntax.spec import AddToSpec, RolloutSpec, Spec, WindowSpec

S = TypeVar("S", bound=Spec)
_NESTED: dict[object, type[Spec]] = {"<mapping>": WindowSpec, "add_to": AddToSpec, "rollout": RolloutSpec}
_EXPECTED = {
    "model_type": "keys with values, as in {key: value}",
    "dict_type": "keys with values, as in {key: value}",
    "list_type": "a list, as in [a, b]",
    "too_short": "at least one entry",
    "too_long": "at most 20 entries",
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    **dict.fromkeys(("int_type", "int_parsing", "int_parsing_size"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "a number"),
}


def read(model: type[S], item: Item, report: Report) -> S | None:
    """The validated part, or None once its faults have been reported."""
    try:
        return model.model_validate(item.plain())
    except ValidationError as error:
        for fault in error.errors(include_url=False):
            _describe(fault, model, item, report)
        return None


def conforms(annotation: Any, item: Item, report: Report) -> bool:
    """Whether the item has this type. Its faults are reported, and its value is not converted."""
    try:
        _adapter(annotation).validate_python(item.plain())
    except ValidationError as error:
        for fault in error.errors(include_url=False):
            _describe(fault, Spec, item, report)
        return False
    return True


def keys_of(model: type[Spec]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def unknown_key(name: str, known: list[str]) -> str:
    return f"unknown key {quoted(name)}{suggest(name, known, f'; expected {one_of(known)}')}"


def split_by_comma(item: Item) -> Item | None:
    """In `{when: max(a, b) > 1}`, YAML takes `b) > 1` for a key with no value. Gives such a key."""
    if item.style != "{":
        return None
    strays = (item.keys[key] for key, value in item.mapping.items() if value.value == "" and not key.isidentifier())
    return next(strays, None)


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def _describe(fault: ErrorDetails, model: type[Spec], item: Item, report: Report) -> None:
    kind, path = fault["type"], fault["loc"]
    about_key = kind in ("missing", "extra_forbidden")
    label = ""
    for step in path[:-1] if about_key else path:
        model = _NESTED.get(step, model)
        if isinstance(step, int) and isinstance(item.value, list):
            item = item.value[step]
        elif isinstance(step, str) and step in item.mapping:
            item, label = item.mapping[step], f"{step}: "
    if not about_key:
        report.error(item, label + _bad_value(fault, item))
    elif stray := split_by_comma(item):
        report.error(stray, "inside { }, a comma ends the value before it; put quotes around that whole value")
    elif kind == "extra_forbidden":
        report.error(item.keys[str(path[-1])], unknown_key(str(path[-1]), keys_of(model)))
    elif not any(nearest(key, keys_of(model)) == path[-1] for key in item.mapping):
        hint = "; write 'by: []' for one key over all traffic" if path[-1] == "by" else ""
        hint = hint if model is not RolloutSpec else ""
        report.error(item, f"'{path[-1]}' is missing{hint}")


def _bad_value(fault: ErrorDetails, item: Item) -> str:
    if isinstance(item.value, str) and not item.value.strip():
        return "the value is missing"
    if fault["type"] == "literal_error":
        choices = re.findall(r"'([^']+)'", fault["ctx"]["expected"])
        found = f", not {quoted(item.text)}{suggest(item.text, choices)}" if item.text else ""
        return f"expected {one_of(choices)}{found}"
    if fault["type"] in _EXPECTED:
        return f"expected {_EXPECTED[fault['type']]}"
    return fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
