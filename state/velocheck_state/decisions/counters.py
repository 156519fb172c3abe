"""Named counts over time, which all workers add to.

With the prefix `velocheck:1:default:`, the keys are

    {stats}:<step>:<epoch second // step>   a bucket: a hash from a field to its count
    {stats}:worker:<writer>                 the number of the newest batch that this writer has added
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from velocheck_state import scripts
from velocheck_state.link import Link


class Series(NamedTuple):
    """A row of buckets of `step_s` seconds each, of which the newest `length` are kept."""

    step_s: int
    length: int


class Batch(NamedTuple):
    """Counts made at about one epoch second. Each writer numbers its batches upwards from 1."""

    writer: str
    number: int
    second: int
    counts: Counter[str]


class Counters:
    def __init__(self, link: Link, prefix: bytes) -> None:
        self._link = link
        self._prefix = prefix + b"{stats}:"

    async def add(self, batch: Batch, to: Sequence[Series]) -> None:
        """Add the batch to one bucket of each series, unless it or a later one of its writer has been added."""
        keys = [self._prefix + b"worker:" + batch.writer.encode(), *(self._bucket(each, batch.second) for each in to)]
        lifetimes = [each.step_s * (each.length + 1) for each in to]
        arguments: list[bytes | int] = [batch.number, max(lifetimes), *lifetimes]
        for field, count in batch.counts.items():
            arguments += field.encode(), count
        await self._link.run(scripts.ADD_COUNTS, keys, arguments)

    async def read(self, series: Series, second: int) -> dict[str, int]:
        """The counts of the bucket that this epoch second falls in."""
        reply = await self._link.call("HGETALL", self._bucket(series, second))
        return {field.decode(): int(count) for field, count in zip(reply[::2], reply[1::2], strict=True)}

    def _bucket(self, series: Series, second: int) -> bytes:
        return b"%b%d:%d" % (self._prefix, series.step_s, second // series.step_s)
