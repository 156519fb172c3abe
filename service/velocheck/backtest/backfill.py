"""Giving a service's histories the events from before they began."""

from itertools import islice

from velocheck.backtest.columns import FACTS
from velocheck.backtest.progress import Progress
from velocheck.backtest.recording import Body, Recording, Row
from velocheck.engine import Engine
from velocheck.errors import Problem
from velocheck_rules import format_time
from velocheck_tabular import FileError

_CHUNK_ROWS = 200  # Chunks are small, since live requests share this Redis.


async def backfill(engine: Engine, recording: Recording, event_type: str | None, progress: Progress) -> int:
    """Returns how many rows added to some history."""
    ruleset = engine.ruleset
    make_body = recording.body_maker(ruleset.events[event_type] if event_type else ruleset.transaction)
    make_facts = recording.facts_maker(() if event_type else [*FACTS, *ruleset.facts.names])
    numbered = recording.index("id") is None

    def item(row: Row) -> tuple[Body, Body]:
        body = make_body(row)
        if numbered:  # Row numbers repeat from file to file, so the id also holds the time.
            body["id"] = f"row-{row[1]}-{row[0]}"
        return body, make_facts(row)

    filling, rows, added = engine.backfill(event_type), recording.rows(), 0
    if numbered and (grown := filling.needing_ids(recording.first, recording.last)):
        raise FileError(
            f"{recording.name}: has no id column, so what {', '.join(grown)} counted under a shorter window would be "
            "counted again; add the ids that the service saw"
        )
    with progress.task("Backfilling", recording.count) as advance:
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            results = await filling.give([item(row) for row in chunk])
            for row, result in zip(chunk, results, strict=True):
                if not isinstance(result, Problem):
                    added += result > 0
                elif result.status >= 500:
                    raise result
                else:
                    recording.reject(row, result.detail)
            advance(len(chunk))
    recording.require_rows()
    unfed, gapped = await filling.finish(recording.first, recording.last)
    ends = f"the file ends at {format_time(recording.last)}, which leaves a gap in"
    for names, cause in ((unfed, "no row belongs in"), (gapped, ends)):
        if warming := [name for name in names if name in engine.warming()]:
            recording.notes.append(f"{cause} {', '.join(warming)}, so warm-up goes on there")
    return added
