"""A backtest from end to end: from the archive's stored values where that is sure, and else on a private Redis."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import uvloop

from velocheck.answers import Answer
from velocheck.backtest.doubts import Doubt
from velocheck.backtest.event_tally import EventTally
from velocheck.backtest.hopping import HoppingPlayer, HoppingRules
from velocheck.backtest.incidents import LEAD_MS, IncidentWatch
from velocheck.backtest.labelled import LabelledRecording
from velocheck.backtest.labels import Labels, Matcher
from velocheck.backtest.old_system import OldSystem
from velocheck.backtest.output import check_writable, open_output, replacing
from velocheck.backtest.page import render_page
from velocheck.backtest.progress import Progress
from velocheck.backtest.recording import (
    OLD_DECISION,
    Input,
    Moment,
    Recording,
    Row,
    Stretch,
    facts_read,
    read_transactions,
)
from velocheck.backtest.replay import Chunk, Player, Plays, chunks
from velocheck.backtest.report import Report
from velocheck.backtest.stored import StoredPlayer
from velocheck.backtest.tally import Tally
from velocheck.engine import Engine, histories, open_engine
from velocheck.errors import Problem
from velocheck.label_file import declared_facts, open_labels
from velocheck_rules import Every, Last, RuleSet, Since, format_duration
from velocheck_rules.loader import is_about_use
from velocheck_state.embedded import EmbeddedRedis

Played = list[list[Answer | Problem]]
"""For each player, what became of each transaction in a chunk."""
Scored = list[tuple[Row, Sequence[Answer]]]
"""The transactions of a chunk that belong in the report, each with every player's answer."""
OpenPlayers = Callable[[AsyncExitStack], Awaitable[list[Plays]]]


@dataclass(frozen=True)
class Backtest:
    source: Input | Stretch
    ruleset: RuleSet
    label_delay_ms: int
    against: RuleSet | None = None
    hop_ms: int | None = None
    out: Path | None = None
    page: Path | None = None
    with_inputs: bool = False
    labels: Labels | None = None
    old_system: OldSystem | None = None
    incidents: bool = False
    in_full: bool = False

    @property
    def rulesets(self) -> list[RuleSet]:
        return [self.ruleset, *filter(None, [self.against])]

    @property
    def lead_ms(self) -> int:
        return LEAD_MS if self.incidents else 0


def backtest(job: Backtest) -> Report:
    """Raises FileError. The output files appear only when all went well."""
    progress = Progress()
    with ExitStack() as stack:
        if job.out:
            check_writable(job.out)
        page = job.page and stack.enter_context(replacing(job.page))
        source = job.source._replace(lead_ms=job.lead_ms) if isinstance(job.source, Stretch) else job.source
        more_facts = ["status"] if job.incidents else []
        recording = open_recording(source, job.rulesets, progress, stack, job.labels, more_facts)
        report = None
        if isinstance(source, Stretch):
            try:
                report = _play(job, recording, progress, _stored_players(job, source, recording), stack)
                report.notes.append("used the archive's stored values, since the aggregates are unchanged")
            except Doubt as doubt:
                recording.notes.append(f"replayed in full, since {doubt}")
        if report is None:
            with EmbeddedRedis(None) as redis:
                report = _play(job, recording, progress, partial(_open_players, job, recording, redis.url), stack)
        if page:
            page.write(render_page(report).encode(errors="replace"))
    return report


def _stored_players(job: Backtest, source: Stretch, recording: Recording) -> OpenPlayers:
    """Raises Doubt, and so may the players at any point."""
    if job.in_full or job.hop_ms:
        raise Doubt(f"{'--full-replay' if job.in_full else '--compare-hop'} asks for that")
    if job.incidents and source.from_ms is not None:
        raise Doubt("--incidents learns from the answers before --from")
    players: list[Plays] = [StoredPlayer(each, recording, source) for each in job.rulesets]

    async def open_players(_: AsyncExitStack) -> list[Plays]:
        return players

    return open_players


def _play(job: Backtest, recording: Recording, progress: Progress, opening: OpenPlayers, outer: ExitStack) -> Report:
    """If it fails, its `--out` is dropped at once. Otherwise that appears when `outer` is closed."""
    source = job.source
    comparisons = {"against": f"rule set {job.against.id}"} if job.against else {}
    if job.old_system:
        comparisons["against"] = f"the old system ({job.old_system.column})"
    if job.hop_ms:
        comparisons["hopping"] = format_duration(job.hop_ms)
    watch = IncidentWatch(recording, job.ruleset, source.from_ms) if job.incidents else None
    inputs = (
        {name: kind for name, kind in recording.fields if name not in ("id", "timestamp", OLD_DECISION.name)}
        if job.with_inputs
        else {}
    )
    with ExitStack() as stack:
        write = job.out and stack.enter_context(open_output(job.out, job.ruleset.features, list(comparisons), inputs))
        places = [recording.index(name) or 0 for name in inputs]
        tally = Tally(recording, job.ruleset, comparisons)
        old_answer = job.old_system.answerer(recording) if job.old_system else None

        def take(scored: Scored) -> None:
            if old_answer:
                scored = [(row, [ours, old_answer(row, ours), *others]) for row, (ours, *others) in scored]
            for row, answers in scored:
                tally.add(row, answers)
            if write:
                write([(answers, [row[3][at] for at in places]) for row, answers in scored])

        events = [EventTally(each, source.from_ms, source.to_ms) for each in job.rulesets]

        async def open_players(stack: AsyncExitStack) -> list[Plays]:
            players = await opening(stack)
            players[0].receipts = tally.add_receipt if job.ruleset.feedback_rules else None
            for player, own in zip(players, events, strict=False):
                player.event_answers = own.add
            return players

        coming = chunks(recording, job.label_delay_ms, _warm_from(source.from_ms, job.rulesets, job.lead_ms))
        with progress.task("Replaying", recording.count) as advance:
            _replay(recording, coming, open_players, take, advance, watch)
        outer.push(stack.pop_all())
    recording.require_rows()
    report = tally.report()
    of_events = {rule.id: events[0].rule(rule) for rule in job.ruleset.rules if rule.event}
    report.rules = [of_events.get(counted.id, counted) for counted in report.rules]
    report.events = events[0].reports(events[1] if job.against else None)
    if watch:
        report.incidents = watch.finish()
        if not watch.has_seen_status:
            report.notes.append("no payment has a status, so the scan for incidents sees no declines")
    return report


def open_recording(
    source: Input | Stretch,
    rulesets: Sequence[RuleSet],
    progress: Progress,
    stack: ExitStack,
    labels: Labels | None = None,
    more_facts: Sequence[str] = (),
) -> Recording:
    matcher = None
    if labels:
        with open_labels(labels.file, declared_facts(rulesets)) as sheet:
            matcher = Matcher(sheet, rulesets, labels.skip_bad_rows, stack)
    recording: Recording
    if isinstance(source, Stretch):
        from velocheck.backtest.archived import ArchivedRecording

        recording = ArchivedRecording(source, rulesets, progress, stack)
    else:
        facts_apart = matcher.facts if matcher else ()
        recording = stack.enter_context(read_transactions(source, rulesets, progress, more_facts, facts_apart))
    if labels and matcher:
        recording = LabelledRecording(recording, matcher, labels.delay_ms, stack)
    if isinstance(source, Input):
        recording.notes += _blind_spots(recording, rulesets)
    return recording


def replay_period(
    recording: Recording,
    ruleset: RuleSet,
    label_delay_ms: int,
    from_ms: int,
    to_ms: int,
    take: Callable[[Row, Answer], None],
    advance: Callable[[int], None],
) -> None:
    """Gives `take` the answer for each transaction of the period, once the windows are full."""

    async def open_players(stack: AsyncExitStack) -> list[Plays]:
        engine = open_engine(ruleset, redis.url, replay=True, remember=_must_remember(ruleset))
        return [Player(await stack.enter_async_context(engine), recording, with_overlays=False)]

    def take_all(scored: Scored) -> None:
        for row, (answer,) in scored:
            if row[0] >= from_ms:
                take(row, answer)

    coming = chunks(recording, label_delay_ms, _warm_from(from_ms, [ruleset]), to_ms)
    with EmbeddedRedis(None) as redis:
        _replay(recording, coming, open_players, take_all, advance)


def _must_remember(ruleset: RuleSet) -> bool:
    """Records take most of a replay's memory. A report brings its transaction, which is enough if one fact is read."""
    of_facts = (each for each in ruleset.aggregates if each.facts)
    # Payments of the same moment have the same timestamp, so their order cannot change the first or last of those.
    needs_order = any(
        isinstance(each.window, Since | Last)
        or (each.agg in ("first", "last") and not (each.of and each.of.text == "timestamp"))
        for each in of_facts
    )
    return bool(facts_read(ruleset) - {"fraud"} or ruleset.feedback_rules or needs_order)


def _warm_from(from_ms: int | None, rulesets: Sequence[RuleSet], lead_ms: int = 0) -> int | None:
    """A list, a block of N or an earlier decision can carry a transaction's effect further than any window."""
    lasts = any(rule.add_to for each in rulesets for rule in each.rules) or any(
        isinstance(each.window, Every) or each.agg == "first_seen" or "decision" in each.facts
        for ruleset in rulesets
        for each in ruleset.aggregates
    )
    longest_ms = max((history.keep_ms for each in rulesets for history in histories(each).values()), default=0)
    return None if from_ms is None or lasts else from_ms - max(longest_ms, lead_ms)


def _replay(
    recording: Recording,
    coming: Iterator[Chunk],
    open_players: OpenPlayers,
    take: Callable[[Scored], None],
    advance: Callable[[int], None],
    watch: IncidentWatch | None = None,
) -> None:
    """While Redis works on one chunk, the one before it is written out and the one after it is read."""

    def finish(chunk: Chunk, played: Played) -> None:
        take(list(_scored(recording, chunk, played)))
        if watch:
            watch.add(chunk, played[0])
        advance(len(played[0]))

    async def play_all() -> None:
        async with AsyncExitStack() as stack:
            players = await open_players(stack)

            async def play(chunk: Chunk) -> Played:
                return [await player.play(chunk) for player in players]

            chunk, finished = next(coming, None), None
            while chunk:
                playing = asyncio.create_task(play(chunk))
                try:
                    await asyncio.sleep(0)
                    if finished:
                        finish(*finished)
                    following = next(coming, None)
                finally:
                    finished = chunk, await playing
                chunk = following
            if finished:
                finish(*finished)

    uvloop.run(play_all())


def _scored(recording: Recording, chunk: Chunk, played: Played) -> Iterator[tuple[Row, Sequence[Answer]]]:
    rows = (moment.row for moment in chunk if isinstance(moment, Moment) and moment.facts is None)
    for row, answers in zip(rows, zip(*played, strict=True), strict=True):
        for answer in answers:
            if isinstance(answer, Problem):
                recording.reject(row, answer.detail)
                break
            answer.id = recording.true_ids.get(answer.id, answer.id)
        else:
            if recording.counts(row):
                yield row, cast(Sequence[Answer], answers)


async def _open_players(job: Backtest, recording: Recording, url: str, stack: AsyncExitStack) -> list[Plays]:
    async def engine(ruleset: RuleSet, namespace: str) -> Engine:
        engine = open_engine(ruleset, url, namespace=namespace, replay=True, remember=bool(facts_read(ruleset)))
        return await stack.enter_async_context(engine)

    hopping = HoppingRules(job.ruleset) if job.hop_ms else None
    players: list[Plays] = [Player(await engine(hopping.exact.ruleset if hopping else job.ruleset, "b"), recording)]
    if job.against:
        players.append(Player(await engine(job.against, "against"), recording))
    if hopping and job.hop_ms:
        players.append(HoppingPlayer(await engine(hopping.ruleset, "hopping"), recording, hopping, job.hop_ms))
    return players


def _blind_spots(recording: Recording, rulesets: Sequence[RuleSet]) -> list[str]:
    notes = [f"{each.file}:{each.line}: {each.message}" for each in rulesets[0].warnings if not is_about_use(each)]
    if recording.index("fraud") is None and any("fraud" in facts_read(ruleset) for ruleset in rulesets):
        notes.append("no column gives fraud, so the features that count frauds stay empty")
    if recording.marks_only_frauds:
        notes.append("no row is labelled as not fraud, so in the figures a blank label counts as that")
    if tables := sorted({name for ruleset in rulesets for name in ruleset.managed_tables}):
        notes.append(f"a file gives no rows to the managed table {', '.join(tables)}, so its cells are null")
    sources = {aggregate.source for ruleset in rulesets for aggregate in ruleset.aggregates if aggregate.source}
    if sources := sources - {name for name, _, _ in recording.events}:
        notes.append(
            f"the features from {', '.join(sorted(sources))} stay empty; give their events with --events TYPE=FILE"
        )
    decided = {rule.event for ruleset in rulesets for rule in ruleset.rules if rule.event}
    if decided := decided - {name for name, _, _ in recording.events}:
        notes.append(f"the rules for {', '.join(sorted(decided))} never run; give their events with --events TYPE=FILE")
    return notes
