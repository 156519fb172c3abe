"""Comparisons that are legal, but with a value that can never occur."""

import math
from collections.abc import Callable
from decimal import Decimal

from velocheck_rules.diagnostics import one_of, quoted
from velocheck_rules.language.addresses import canonical_address
from velocheck_rules.language.printer import canonical
from velocheck_rules.language.tree import COMPARISONS, Node
from velocheck_rules.parts import Aggregate, Every, Last
from velocheck_rules.values import DECISIONS, Number

_FACT_VALUES = {
    "status": ("pending", "approved", "declined", "reversed"),
    "decision": ("pending", *DECISIONS),
}
_FUNCTION_RANGES = {
    "hour": (0, 23),
    "weekday": (0, 6),
    "similarity": (0, 1),
    **dict.fromkeys(("len", "abs", "sqrt", "seconds_between", "km_between"), (0, math.inf)),
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def why_impossible(
    test: Node, aggregate: Callable[[str], Aggregate | None], spelling: Callable[[Node], str | None]
) -> str | None:
    """Why the test cannot mean what it says, if that is so."""
    if test.op not in (*COMPARISONS, "among"):
        return None
    op, (subject, *others) = test.op, test.args
    if subject.op == "constant" and op != "among":
        op, subject, others = _MIRRORED.get(op, op), others[0], [subject]
    for value in (other.value for other in others if other.op == "constant"):
        why = None
        if isinstance(value, str) and op not in _MIRRORED:
            why = _never_text(subject, value, spelling(subject))
        elif isinstance(value, int | Decimal):
            why = _never_number(subject, op, value, aggregate(subject.name) if subject.op == "feature" else None)
        if why:
            return f"{canonical(subject)[:60]} is never {why}"
    return None


def _never_text(subject: Node, text: str, spelling: str | None) -> str | None:
    if subject.op == "fact" and text not in _FACT_VALUES.get(subject.name, (text,)):
        return f"{quoted(text)}: it is {one_of(_FACT_VALUES[subject.name])}"
    if subject.op == "field" and not text:
        return "'': an empty field is null, so write 'is null'"
    if spelling == "ip" and (address := canonical_address(text)) != text:
        return f"{quoted(text)}: " + (f"that is spelt '{address}'" if address else "it is one address; see in_cidr()")
    if (spelling == "currency" or (subject.op, subject.name) == ("call", "upper")) and text != text.upper():
        return f"{quoted(text)}: it is upper-cased"
    if subject.op == "call" and subject.name in ("lower", "email_domain") and text != text.lower():
        return f"{quoted(text)}: it is lower-cased"
    return None


def _never_number(subject: Node, op: str, number: Number, aggregate: Aggregate | None) -> str | None:
    low: float
    high: float
    if subject.op == "call" and subject.name in _FUNCTION_RANGES:
        low, high = _FUNCTION_RANGES[subject.name]
    elif aggregate is not None and aggregate.agg in ("count", "distinct"):
        low, high = 0, aggregate.window.count if isinstance(aggregate.window, Last | Every) else math.inf
    else:
        return None
    value = float(number)
    reachable = {"<": low < value, "<=": low <= value, ">": high > value, ">=": high >= value}
    if reachable.get(op, low <= value <= high):
        return None
    extent = f"{low} or more" if high == math.inf else f"from {low} to {high}"
    return f"{f'{op} ' if op in reachable else ''}{number}: it is {extent}"
