"""A backtest from end to end, on a private Redis."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import uvloop

from velocheck.answers import Answer
from velocheck.backtest.hopping import HoppingPlayer, HoppingRules
from velocheck.backtest.output import open_output, replacing
from velocheck.backtest.page import render_page
from velocheck.backtest.progress import Progress
from velocheck.backtest.recording import Input, Moment, Recording, Stretch, facts_read, read_transactions
from velocheck.backtest.replay import Chunk, Player, chunks
from velocheck.backtest.report import Report
from velocheck.backtest.tally import Tally
from velocheck.engine import Engine, open_engine
from velocheck.errors import Problem
from velocheck_rules import RuleSet, format_duration
from velocheck_rules.loader import is_about_use
from velocheck_state.embedded import EmbeddedRedis

Played = list[list[Answer | Problem]]
"""For each player, what became of each transaction in a chunk."""


@dataclass(frozen=True)
class Backtest:
    source: Input | Stretch
    ruleset: RuleSet
    label_delay_ms: int
    against: RuleSet | None = None
    hop_ms: int | None = None
    out: Path | None = None
    page: Path | None = None


def backtest(job: Backtest) -> Report:
    """Raises FileError. The output files appear only when all went well."""
    progress = Progress()
    rulesets = [job.ruleset, *filter(None, [job.against])]
    comparisons = {"against": f"rule set {job.against.id}"} if job.against else {}
    if job.hop_ms:
        comparisons["hopping"] = format_duration(job.hop_ms)
    with ExitStack() as stack:
        write = job.out and stack.enter_context(open_output(job.out, job.ruleset.features, list(comparisons)))
        page = job.page and stack.enter_context(replacing(job.page))
        if isinstance(job.source, Input):
            recording = stack.enter_context(read_transactions(job.source, rulesets, progress))
            recording.notes += _blind_spots(recording, rulesets)
        else:
            from velocheck.backtest.archived import ArchivedRecording

            recording = ArchivedRecording(job.source, rulesets, progress, stack)
        tally = Tally(recording, job.ruleset, comparisons)

        def take(chunk: Chunk, played: Played) -> None:
            scored = []
            rows = (moment.row for moment in chunk if isinstance(moment, Moment) and moment.facts is None)
            for row, answers in zip(rows, zip(*played, strict=True), strict=True):
                for answer in answers:
                    if isinstance(answer, Problem):
                        recording.reject(row, answer.detail)
                        break
                    answer.id = recording.true_ids.get(answer.id, answer.id)
                else:
                    if recording.counts(row):
                        scored.append(cast(Sequence[Answer], answers))
                        tally.add(row, scored[-1])
            if write:
                write(scored)
            advance(len(played[0]))

        with EmbeddedRedis(None) as redis, progress.task("Replaying", recording.count) as advance:
            uvloop.run(_replay(job, recording, redis.url, take, tally))
        recording.require_rows()
        report = tally.report()
        if page:
            page.write(render_page(report).encode(errors="replace"))
    return report


async def _replay(
    job: Backtest, recording: Recording, url: str, take: Callable[[Chunk, Played], None], tally: Tally
) -> None:
    """While Redis works on one chunk, the one before it is written out and the one after it is read."""
    async with AsyncExitStack() as stack:
        players = await _open_players(job, recording, url, stack)
        players[0].receipts = tally.add_receipt if job.ruleset.feedback_rules else None

        async def play(chunk: Chunk) -> Played:
            return [await player.play(chunk) for player in players]

        coming = chunks(recording, job.label_delay_ms)
        chunk, finished = next(coming, None), None
        while chunk:
            playing = asyncio.create_task(play(chunk))
            try:
                await asyncio.sleep(0)
                if finished:
                    take(*finished)
                following = next(coming, None)
            finally:
                finished = chunk, await playing
            chunk = following
        if finished:
            take(*finished)


async def _open_players(job: Backtest, recording: Recording, url: str, stack: AsyncExitStack) -> list[Player]:
    async def engine(ruleset: RuleSet, namespace: str) -> Engine:
        engine = open_engine(ruleset, url, namespace=namespace, replay=True, remember=bool(facts_read(ruleset)))
        return await stack.enter_async_context(engine)

    hopping = HoppingRules(job.ruleset) if job.hop_ms else None
    players = [Player(await engine(hopping.exact.ruleset if hopping else job.ruleset, "b"), recording)]
    if job.against:
        players.append(Player(await engine(job.against, "against"), recording))
    if hopping and job.hop_ms:
        players.append(HoppingPlayer(await engine(hopping.ruleset, "hopping"), recording, hopping, job.hop_ms))
    return players


def _blind_spots(recording: Recording, rulesets: Sequence[RuleSet]) -> list[str]:
    notes = [f"{each.file}:{each.line}: {each.message}" for each in rulesets[0].warnings if not is_about_use(each)]
    if recording.index("fraud") is None and any("fraud" in facts_read(ruleset) for ruleset in rulesets):
        notes.append("no column gives fraud, so the features that count frauds stay empty")
    if sources := {aggregate.source for ruleset in rulesets for aggregate in ruleset.aggregates if aggregate.source}:
        notes.append(f"only transactions are replayed, so the features from {', '.join(sorted(sources))} stay empty")
    return notes
