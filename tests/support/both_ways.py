"""Runs a backtest of an archive as it chooses, and as a full replay."""

import asyncio
import tempfile
from pathlib import Path

from velocheck.answers import to_json
from velocheck.archive.scan import open_scan
from velocheck.backtest.recording import Stretch
from velocheck.backtest.run import Backtest, backtest

STORED = "used the archive's stored values"
IN_FULL = "replayed in full, since "


def _run(database, ruleset, period, **options):
    with tempfile.TemporaryDirectory() as folder, open_scan(database) as scan:
        out = Path(folder) / "out.jsonl"
        report = backtest(Backtest(Stretch(scan, *period), ruleset, 0, out=out, with_inputs=True, **options))
        (way,) = (note for note in report.notes if note.startswith((STORED, IN_FULL)))
        report.notes.remove(way)
        return way, report, out.read_text().splitlines()


async def both_ways(database, ruleset, period=(None, None), **options):
    """Checks that they agree to the byte. Gives the line that says which way was chosen, and the report."""
    way, report, lines = await asyncio.to_thread(_run, database, ruleset, period, **options)
    _, replayed, replayed_lines = await asyncio.to_thread(_run, database, ruleset, period, in_full=True, **options)
    for line, replayed_line in zip(lines, replayed_lines, strict=True):
        assert line == replayed_line
    assert to_json(report) == to_json(replayed)
    return way, report
