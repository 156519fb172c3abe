"""The options that the simulator's two commands share, and the stretch of traffic that they describe."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile
from typing import Annotated

import typer

from velocheck.simulator.traffic import Item, Simulator
from velocheck.simulator.world import DAY

START_MS = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp()) * 1000

Days = Annotated[int, typer.Option(min=1, help="Days of traffic, from 1 January 2025.")]
PerDay = Annotated[int, typer.Option(min=1, help="Transactions a day, and the number of regular cards.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same traffic.")]
AttackShare = Annotated[float, typer.Option(min=0, max=0.5, help="The share of transactions that are fraud.")]
RequiredOnly = Annotated[bool, typer.Option("--required-only", help="Leave out every optional field.")]


def history(days: int, per_day: int, seed: int, attack_share: float, required_only: bool) -> Iterator[Item]:
    simulator = Simulator(seed, rate=per_day / 86_400, attack_share=attack_share, optional_fields=not required_only)
    return takewhile(lambda item: item.at_ms < START_MS + days * DAY, simulator.stream(START_MS))
