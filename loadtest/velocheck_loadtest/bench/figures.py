"""What a scenario reports, and how its sides take turns."""

from collections.abc import Callable, Mapping

Row = dict[str, list[float]]
"""For each measure, one sample a round."""
Table = dict[str, Row]
Measurement = Callable[[], Mapping[str, float]]

RATE = "payments a second"
WORKER_CPU = "worker, µs"
REDIS_CPU = "Redis, µs"
FOLLOWER_CPU = "follower, µs"
DATABASE_CPU = "PostgreSQL, µs"
P50 = "p50, ms"
P99 = "p99, ms"
P999 = "p99.9, ms"


def interleave(sides: Mapping[str, Measurement], rounds: int) -> Table:
    """Measures each side once a round. Every other round goes backwards, so that no side is always first."""
    table: Table = {name: {} for name in sides}
    for serial in range(rounds):
        for name in list(sides)[:: -1 if serial % 2 else 1]:
            for measure, value in sides[name]().items():
                table[name].setdefault(measure, []).append(value)
    return table


def once(measured: Mapping[str, float]) -> Row:
    return {measure: [value] for measure, value in measured.items()}


def ratios(samples: list[float], yardstick: list[float]) -> list[float]:
    """Round by round, so that a slow spell of the machine falls on both sides of each."""
    return [ours / theirs for ours, theirs in zip(samples, yardstick, strict=True)]


def add_shares(table: Table, measure: str, yardstick: str, heading: str) -> None:
    """Adds a column with each other row's `measure` as a multiple of the yardstick's."""
    for name, row in table.items():
        if name != yardstick:
            row[heading] = ratios(row[measure], table[yardstick][measure])
