"""Values that are held as JSON: a list's items, a managed table's rows, and declared facts.

They outlive the rule set that declared them, so each is checked against its present type when it is read.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, reduce
from typing import Any

import msgspec

from velocheck_rules.language import numbers
from velocheck_rules.values import Value

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CLASSES = {"string": (str,), "number": (int, Decimal), "bool": (bool,), "time": (str,)}
_decode = lru_cache(maxsize=8)(msgspec.json.Decoder(float_hook=Decimal).decode)


def typed(value: Any, kind: str) -> Value:
    """Null for a value of another type. A time is held as RFC 3339 text."""
    if type(value) not in _CLASSES[kind]:
        return None
    if kind != "time":
        return value  # type: ignore[no-any-return]
    with suppress(ValueError, TypeError):
        return (datetime.fromisoformat(value) - _EPOCH) // timedelta(milliseconds=1)
    return None


def cell(row: str, column: str, kind: str) -> Value:
    return typed(_decode(row).get(column), kind)


def count_items(items: str) -> int:
    return len(_decode(items))


def _deciding(decisive: bool) -> Callable[[Iterable[Any]], Value]:
    """As `or` does if `decisive` is true, and as `and` does if it is false."""

    def fold(values: Iterable[Any]) -> Value:
        seen = set(values)
        return decisive if decisive in seen else None if None in seen else not decisive

    return fold


def _total(values: Iterable[Any]) -> Value:
    return numbers.tidy(reduce(numbers.EXACT.add, (value for value in values if value is not None), Decimal()))


FOLDS = {"any": _deciding(True), "all": _deciding(False), "sum": _total}


def over_items(fold: str, each: Callable[[Any, Sequence[Value]], Value], items: str, outer: Sequence[Value]) -> Value:
    """`each` takes an item and the `outer` values, which are the same for every item."""
    return FOLDS[fold](each(item, outer) for item in _decode(items))
