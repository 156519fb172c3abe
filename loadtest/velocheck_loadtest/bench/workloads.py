"""The rule sets that benchmarks run, and the bodies that they send."""

import itertools
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML

from velocheck.simulator import Simulator
from velocheck.times import now_ms
from velocheck_loadtest.processes import RunError
from velocheck_loadtest.traffic import payments, untimed
from velocheck_rules import DAY_MS

REFERENCE = Path(__file__).with_name("reference.yaml")
PROCESSOR = Path(__file__).with_name("processor.yaml")
WINDOWS = ("5m", "1h", "1d", "7d", "30d")
CARDS = 20_000
MERCHANTS = 2_000
MONTH_MS = 30 * DAY_MS

Rules = dict[str, Any]


def reference() -> Rules:
    return dict(YAML(typ="safe").load(REFERENCE))


def counts_and_sums(entities: Iterable[str], windows: Iterable[str]) -> Rules:
    """The reference's features for some of its entities and windows, with one rule."""
    features = {}
    for entity, window in itertools.product(entities, windows):
        key = {"by": f"{entity}_id", "window": window}
        features[f"{entity}_count_{window}"] = {"agg": "count", **key}
        features[f"{entity}_sum_{window}"] = {"agg": "sum", "of": "amount", **key}
    rule = {"id": "limit", "when": f"{next(iter(features))} > 4", "action": "block"}
    return {"version": 1, "settings": reference()["settings"], "features": features, "rules": [rule]}


def edit_basics(shipped_copy: Path, old: str, new: str) -> None:
    file = shipped_copy / "1-basics.yaml"
    text = file.read_text(encoding="utf-8")
    if old not in text:
        raise RunError(f"void: the shipped rules have no `{old}` to edit")
    file.write_text(text.replace(old, new), encoding="utf-8")


def shoppers(cards: int, rate: float) -> Simulator:
    """The same cards and merchants whatever the rate, with the required fields only."""
    return Simulator(seed=1, cards=cards, merchants=MERCHANTS, rate=rate, optional_fields=False)


def until_now(simulator: Simulator, length_ms: int) -> list[dict[str, Any]]:
    """Its payments of so long a time up to now, in order."""
    end_ms = now_ms()
    history = payments(simulator, end_ms - length_ms)
    return [item.body for item in itertools.takewhile(lambda item: item.at_ms < end_ms, history)]


def month_of_payments(count: int, cards: int = CARDS) -> list[dict[str, Any]]:
    """About `count` of them."""
    return until_now(shoppers(cards, count / MONTH_MS * 1000), MONTH_MS)


def enriched(body: dict[str, Any]) -> dict[str, Any]:
    """A simulated payment with the fields that the processor's rules declare. A card has one owner."""
    owner = zlib.crc32(body["card_id"].encode())
    return body | {
        "email": f"user{owner}@example.com",
        "email_domain": "example.com",
        "name": f"Holder {owner}",
        "ship_addr": f"{owner} High Street",
        "ip_country": body["country"],
        "funding": "credit",
        "cvc_check": "pass",
        "three_ds": zlib.crc32(body["id"].encode()) % 4 == 0,
    }


class Bodies:
    """A pool of bodies made ahead of time and sent in a cycle, each time under a new id.

    Each line of `file` is a JSON object without its opening brace and its id.
    """

    def __init__(
        self, simulator: Simulator, count: int, file: Path, change: Callable[[dict[str, Any]], dict[str, Any]] = dict
    ) -> None:
        self.file = file
        self.transactions = [
            {name: value for name, value in change(body).items() if name != "id"}
            for body in itertools.islice(untimed(simulator), count)
        ]
        self._lines = [msgspec.json.encode(body)[1:] for body in self.transactions]
        file.write_bytes(b"\n".join(self._lines) + b"\n")

    def stream(self, skip: int) -> Iterator[bytes]:
        run = secrets.token_hex(6).encode()
        for serial in itertools.count(skip):
            yield b'{"id":"%b-%d",%b' % (run, serial, self._lines[serial % len(self._lines)])
