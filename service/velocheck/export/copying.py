"""Reads the log from an output's place onward."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from velocheck.engine import Decisions
from velocheck.errors import Problem
from velocheck.export.json_lines import JsonLines
from velocheck.export.place import ExportError, Output, Place, exclusive
from velocheck.times import now_ms, parse_time
from velocheck_state import Keys
from velocheck_state.link import connect

log = logging.getLogger("velocheck.export")

PAGE = 1000
POLL_S = 0.5


@dataclass
class Totals:
    rows: int = 0
    gaps: int = 0


@contextmanager
def open_output(path: Path, namespace: str, what: str = "decisions") -> Iterator[Output]:
    parquet = path.suffix.lower() == ".parquet"
    if parquet and find_spec("pyarrow") is None:
        raise ExportError("Parquet needs the parquet extra: pip install 'velocheck[parquet]'")
    with exclusive(path):
        if parquet:
            from velocheck.export.parquet import ParquetParts

            yield ParquetParts(path, Place(path, namespace, what))
        else:
            yield JsonLines(path, Place(path, namespace, what))


async def has_been_used(url: str, namespace: str) -> bool:
    """Every engine marks its namespace with the storage format when it starts."""
    link = await connect(url)
    try:
        return await link.call("GET", Keys(namespace).format) is not None
    finally:
        await link.close()


async def copy_log(decisions: Decisions, output: Output, follow: bool, stop: asyncio.Event) -> Totals:
    """Runs until it has caught up or, with `follow`, until `stop` is set. Following waits out an outage of Redis."""
    totals = Totals()
    cursor, began_ms = output.place.cursor, now_ms()
    while not stop.is_set():
        start = cursor
        try:
            page = await decisions.after(start, PAGE)
            lost = start is not None and page.cursor != start and await decisions.lost_after(start)
        except Problem as problem:
            if problem.status != 503 or not follow:
                output.finish()
                raise
            output.add([], cursor)
        else:
            if lost:
                totals.gaps += 1
                log.warning("the log has expired past this export's place: going on from its oldest decision")
            cursor = page.cursor
            output.add(page.decisions, cursor)
            totals.rows += len(page.decisions)
            # Under steady traffic no page is ever empty.
            if not follow and 0 < len(page.decisions) < PAGE and parse_time(page.decisions[-1].received) > began_ms:
                break
        if cursor == start:
            if not follow:
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), POLL_S)
    output.finish()
    return totals
