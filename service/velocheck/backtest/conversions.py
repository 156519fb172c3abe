"""The columns of a transaction that need more than their type: `amount_minor` and `status`."""

from collections.abc import Callable, Iterator
from typing import Any

from velocheck.backtest.columns import Field
from velocheck.engine.parsing import STATUSES, Parser
from velocheck.errors import Problem, bad_field
from velocheck.times import now_ms
from velocheck_rules import Schema
from velocheck_tabular import BadRow, quoted

Read = tuple[int, list[Any]] | BadRow
"""A row's line and values."""

_MONEY = Schema(("id", "timestamp", "amount", "currency"), ("string", "time", "number", "string"))
_parse_money = Parser(_MONEY, required=(), money=True, clock=now_ms, any_future=True).parse


def converted(file: str, fields: list[Field], rows: Iterator[Read]) -> tuple[list[Field], Iterator[Read]]:
    """The same rows, with `amount` in the place of `amount_minor`, and no status where it is still pending."""
    at = {field.name: index for index, field in enumerate(fields)}

    def to_major(values: list[Any]) -> None:
        body = {"id": "-", "amount_minor": values[at["amount_minor"]], "currency": values[at["currency"]]}
        values[at["amount_minor"]] = _parse_money(body)[0][2]

    def to_status(values: list[Any]) -> None:
        found = values[at["status"]] or "pending"
        if found.lower() not in STATUSES:
            cause = f"{quoted(found)} is not one of {', '.join(STATUSES)} (--map status= leaves the column unread)"
            raise bad_field("status", cause)
        values[at["status"]] = None if found.lower() == "pending" else found.lower()

    if "amount_minor" in at:
        fields = [Field("amount", "number") if field.name == "amount_minor" else field for field in fields]
        rows = _each(file, rows, to_major)
    return fields, _each(file, rows, to_status) if "status" in at else rows


def _each(file: str, rows: Iterator[Read], convert: Callable[[list[Any]], None]) -> Iterator[Read]:
    for row in rows:
        if not isinstance(row, BadRow):
            try:
                convert(row[1])
            except Problem as problem:
                row = BadRow(file, row[0], problem.detail)
        yield row
