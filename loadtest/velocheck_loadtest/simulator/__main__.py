"""Writes simulated transactions as CSV, in the form that `velocheck backtest` reads."""

import csv
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import typer

from velocheck.simulator.traffic import Item
from velocheck_loadtest.simulator.options import AttackShare, Days, PerDay, RequiredOnly, Seed, history

_REQUIRED = ("id", "timestamp", "card_id", "merchant_id", "amount")
_OPTIONAL = ("currency", "ip", "device_id", "country", "card_country", "lat", "lon", "bin", "payee_id")


def _rows(items: Iterable[Item]) -> Iterator[dict[str, Any]]:
    """A row is held back until the next one, since its decline comes after it."""
    row: dict[str, Any] = {}
    for item in items:
        if item.kind == "transaction":
            if row:
                yield row
            row = {**item.body, "status": "approved", "fraud": int(item.attack is not None), "attack": item.attack}
        elif "status" in item.body:
            row["status"] = item.body["status"]
    if row:
        yield row


def main(
    days: Days = 30,
    per_day: PerDay = 1000,
    seed: Seed = 0,
    attack_share: AttackShare = 0.01,
    required_only: RequiredOnly = False,
) -> None:
    """Write simulated, labelled transactions to standard output as CSV.

    Example: python -m velocheck_loadtest.simulator --days 30 > payments.csv
    """
    fields = _REQUIRED if required_only else _REQUIRED + _OPTIONAL
    writer = csv.DictWriter(sys.stdout, (*fields, "status", "fraud", "attack"), lineterminator="\n")
    writer.writeheader()
    writer.writerows(_rows(history(days, per_day, seed, attack_share, required_only)))


if __name__ == "__main__":
    typer.run(main)
