"""The dimensions along which traffic is cut into segments, which follow from the rule set alone."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from socket import AF_INET, AF_INET6, inet_pton
from typing import Literal, NamedTuple

from velocheck_rules import RuleSet, Value
from velocheck_rules.language.text import email_domain

Cell = str | bytes | int | float | None
"""A payment's place along one dimension. Bytes are the leading ones of a network, and a band is its number."""

EDGES = (Decimal(0), *(Decimal(digit).scaleb(power) for power in range(-1, 15) for digit in (1, 2, 5)))
"""Band `n` has the amounts from `EDGES[n]` to below `EDGES[n + 1]`."""
CARD = 0
MERCHANT = 1
CURRENCY = 2
MAX_NAMES = 32
MAX_TEXT = 200
_EDGES = tuple(map(float, EDGES))
_LIMIT = _EDGES[-1]
_MAPPED = bytes(10) + b"\xff\xff"


class Dimension(NamedTuple):
    """A `group` is a text's e-mail domain or its narrow network, whichever it has."""

    name: str
    kind: Literal["value", "group", "wide network", "band"]


class Layout:
    """`keys` are the fields whose jumps are wanted. Built-in fields come first, then declared ones, then features."""

    def __init__(self, ruleset: RuleSet, keys: Sequence[str] = ()) -> None:
        types: dict[str, str] = {"card_id": "string", "merchant_id": "string", "currency": "string", "amount": "number"}
        types |= {name: kind for name, kind in ruleset.transaction.by_name.items() if name != "id"}
        amounts = {"amount"}
        for feature in ruleset.deciders[None].stage.shown:
            # A feature of the time of day would make a new segment each hour.
            if feature.inlined and not feature.reads.obstacle and "timestamp" not in feature.inlined.names("field"):
                types[feature.name] = feature.type
                if "amount" in feature.inlined.names("field"):
                    amounts.add(feature.name)
        names = [name for name, kind in types.items() if kind in ("string", "number", "bool")][:MAX_NAMES]
        self._texts = [name for name in names if types[name] == "string"]
        self._addresses = [name for name in self._texts if name in ruleset.transaction.addresses]
        self._grouped = [name for name in self._texts[3:] if name not in self._addresses]
        self._amounts = [name for name in names if types[name] == "number" and name in amounts]
        self._codes = [name for name in names if types[name] != "string" and name not in self._amounts]
        self.dimensions = (
            *(Dimension(name, "value") for name in self._texts),
            *(Dimension(name, "group") for name in self._grouped),
            *(Dimension(name, kind) for name in self._addresses for kind in ("group", "wide network")),
            *(Dimension(name, kind) for name in self._amounts for kind in ("value", "band")),
            *(Dimension(name, "value") for name in self._codes),
        )
        self.names = frozenset(names)
        self.keys = tuple(at for at, name in enumerate(self._texts) if name in keys)
        self.amount = self.dimensions.index(Dimension("amount", "value"))
        self.of_amount = frozenset(at for at, each in enumerate(self.dimensions) if each.name in amounts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and (self.dimensions, self.keys) == (other.dimensions, other.keys)

    def cells(self, values: Mapping[str, Value]) -> tuple[Cell, ...]:
        return self.all_cells({name: (values.get(name),) for name in self.names}, 1)[0]

    def all_cells(self, columns: Mapping[str, Sequence[Value]], count: int) -> list[tuple[Cell, ...]]:
        """The cells of `count` payments, whose values are given by name.

        A value of another type, which a payment under earlier rules may hold, is taken as missing.
        """
        column = {name: columns.get(name) or (None,) * count for name in self.names}
        cells: list[Iterable[Cell]] = [
            [text if type(text) is str and len(text) <= MAX_TEXT else None for text in column[name]]
            for name in self._texts
        ]
        cells += [
            [_group(text) if type(text) is str and ("." in text or ":" in text) else None for text in column[name]]
            for name in self._grouped
        ]
        for name in self._addresses:
            cells += zip(
                *[_networks(text) if type(text) is str else (None, None) for text in column[name]], strict=True
            )
        for name in self._amounts:
            amounts = [
                amount
                if (type(each) is Decimal or type(each) is int) and 0 <= (amount := float(each)) < _LIMIT
                else None
                for each in column[name]
            ]
            cells += (amounts, [None if each is None else bisect_right(_EDGES, each) - 1 for each in amounts])
        cells += [[code if isinstance(code, int) else None for code in column[name]] for name in self._codes]
        return list(zip(*cells, strict=True))


def _group(text: str) -> Cell:
    return email_domain(text[-MAX_TEXT:]) if "@" in text else _networks(text)[0]


def _networks(text: str) -> tuple[bytes | None, bytes | None]:
    """The /24 and the /16 of an IPv4 address, or the /64 and the /48 of an IPv6 address."""
    try:
        packed = inet_pton(AF_INET6 if ":" in text else AF_INET, text).removeprefix(_MAPPED)
    except (OSError, ValueError):
        return None, None
    return (packed[:3], packed[:2]) if len(packed) == 4 else (packed[:8], packed[:6])
