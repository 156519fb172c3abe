"""A request's fields, checked and put in the order of their schema. Errors name the field, and never echo a value."""

import re
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import Any

from iso4217 import Currency

from velocheck.errors import Problem, bad_field
from velocheck.times import Clock, parse_time
from velocheck_rules import Number, Row, Schema, Type, Value
from velocheck_state import MAX_AHEAD_MS

MAX_STRING = 1024
ID, TIMESTAMP = 0, 1
"""Every schema, and so every row, starts with these two fields."""
STATUSES = ("pending", "approved", "declined", "reversed")
_MAX_NUMBER, _MAX_DIGITS = 10**14, 100
_TIMESTAMPS = range(parse_time("0002-01-01T00:00:00Z"), parse_time("9999-01-01T00:00:00Z"))
"""A window around any of these still lies within the calendar."""
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_MINOR_PLACES = {currency.code: currency.exponent for currency in Currency}
_LONGEST_INTEGER = 10**MAX_STRING


def read_string(value: object) -> str:
    if value.__class__ is int:
        value = str(value) if abs(value) < _LONGEST_INTEGER else "9" * (MAX_STRING + 1)
    if not isinstance(value, str):
        raise ValueError("expected a string or an integer")
    if len(value) > MAX_STRING:
        raise ValueError(f"is longer than the limit of {MAX_STRING:,} characters")
    if not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise ValueError("is not valid Unicode")
    return value


def read_number(value: object) -> Number:
    if isinstance(value, float):
        value = repr(value)
    if isinstance(value, str):
        if len(value) > MAX_STRING or not _NUMBER.fullmatch(value):
            raise ValueError('expected a finite number, such as 12.5 or "12.50"')
        value = Decimal(value)
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError("expected a finite number")
        if not value:
            return 0
        if value.adjusted() < -_MAX_DIGITS or len(str(value)) > _MAX_DIGITS:
            raise ValueError(f"has more than {_MAX_DIGITS} digits")
    elif not isinstance(value, int) or isinstance(value, bool):
        raise ValueError("expected a number")
    if not -_MAX_NUMBER < value < _MAX_NUMBER:
        raise ValueError("must be below 10^14 in size")
    return value


def read_bool(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false")
    return value


READERS: dict[Type, Callable[[object], Value]] = {
    "string": read_string,
    "number": read_number,
    "bool": read_bool,
    "time": parse_time,
}


def read_field(body: Mapping[str, Any], name: str, read: Callable[[object], Value]) -> Any:
    """None if the field is missing."""
    value = body.get(name)
    try:
        return None if value is None or value == "" else read(value)
    except ValueError as error:
        raise bad_field(name, str(error)) from None


def _read_status(value: object) -> str:
    if value not in STATUSES:
        raise ValueError(f"expected one of {', '.join(STATUSES)}")
    return str(value)


def read_facts(body: Mapping[str, Any]) -> dict[str, Any]:
    """The later facts that a report or a file's row gives."""
    readers = (("fraud", read_bool), ("status", _read_status), ("status_reason", read_string))
    return {name: value for name, read in readers if (value := read_field(body, name, read)) is not None}


def as_object(body: object) -> Mapping[str, Any]:
    if not isinstance(body, Mapping):
        raise Problem(422, 'expected an object, such as {"id": ...}')
    return body


class Parser:
    """Reads transactions, which have `money`, or events of one type. A replay takes `any_future` timestamp."""

    def __init__(
        self, schema: Schema, required: Collection[str], money: bool, clock: Clock, any_future: bool = False
    ) -> None:
        self._fields = [(name, READERS[kind]) for name, kind in zip(schema.names, schema.types, strict=True)]
        self._required = [(at, name) for at, name in enumerate(schema.names) if name == "id" or name in required]
        self._money = (schema.names.index("amount"), schema.names.index("currency")) if money else None
        self._clock, self._any_future = clock, any_future

    def parse(self, body: Mapping[str, Any]) -> tuple[Row, bool]:
        """The row, and whether it came with a timestamp."""
        get = body.get if body.__class__ is dict else as_object(body).get
        row: list[Any] = []
        name = ""
        try:
            for name, read in self._fields:
                value = get(name)
                if value.__class__ is not str:
                    row.append(None if value is None else read(value))
                elif read is read_string and len(value) <= MAX_STRING and value.isascii():
                    row.append(value or None)
                else:
                    row.append(read(value) if value else None)
        except ValueError as error:
            raise bad_field(name, str(error)) from None
        if self._money:
            amount_at, currency_at = self._money
            if row[currency_at]:
                row[currency_at] = row[currency_at].upper()
            if row[amount_at] is None or "amount_minor" in body:
                row[amount_at] = read_amount(body, row[amount_at], row[currency_at])
        for at, name in self._required:
            if row[at] is None:
                raise bad_field(name, "is required")
        timed = row[TIMESTAMP] is not None
        if not timed:
            row[TIMESTAMP] = self._clock()
        elif row[TIMESTAMP] not in _TIMESTAMPS:
            raise bad_field("timestamp", "is outside the years 2 to 9998")
        elif not self._any_future and row[TIMESTAMP] > self._clock() + MAX_AHEAD_MS:
            raise bad_field("timestamp", "is more than 5 minutes ahead of the server's clock")
        return tuple(row), timed


def read_amount(body: Mapping[str, Any], amount: Number | None, currency: str | None) -> Number:
    minor = read_field(body, "amount_minor", read_number)
    if minor is None:
        if amount is None:
            raise bad_field("amount", "is required, unless amount_minor and currency are given")
        return amount
    if minor != int(minor):
        raise bad_field("amount_minor", "expected a whole number of the currency's smallest unit")
    places = _MINOR_PLACES.get(currency or "")
    if places is None:
        raise bad_field("currency", "amount_minor needs an ISO 4217 currency that has a minor unit, such as USD")
    major: Decimal = Decimal(int(minor)) / 10**places
    if amount is not None and amount != major:
        raise bad_field("amount_minor", "disagrees with amount: send one of the two")
    return major
