"""A recording as the engine's steps: each transaction, its status at once, and its label when that is due."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Protocol

from velocheck.answers import Answer, EventAnswer, FeedbackReceipt
from velocheck.backtest.overlays import PastOverlay
from velocheck.backtest.recording import Aside, Body, Moment, Recording, Row, facts_read
from velocheck.engine import Engine, Feedback, OtherEvent, Score, Step
from velocheck.errors import Problem
from velocheck.records.notes import ListNote
from velocheck_rules import RuleSet

CHUNK_ROWS = 1000
Chunk = list[Moment | Aside]


def chunks(
    recording: Recording, label_delay_ms: int, from_ms: int | None = None, to_ms: int | None = None
) -> Iterator[Chunk]:
    """It leaves out the transactions outside the period, and the reports on them."""
    moments = recording.moments(label_delay_ms)
    if (from_ms, to_ms) != (None, None):
        period = range(-(1 << 62) if from_ms is None else from_ms, 1 << 62 if to_ms is None else to_ms)
        moments = (each for each in moments if not isinstance(each, Moment) or each.row[0] in period)
    while chunk := list(islice(moments, CHUNK_ROWS)):
        yield chunk


class Plays(Protocol):
    receipts: Callable[[Row, FeedbackReceipt], None] | None
    event_answers: Callable[[EventAnswer], None] | None

    async def play(self, chunk: Chunk) -> list[Answer | Problem]:
        """What became of each transaction in the chunk."""


class Player:
    """Plays moments through one engine, leaving out the feedback that none of its features reads."""

    def __init__(self, engine: Engine, recording: Recording, with_overlays: bool = True) -> None:
        self._engine = engine
        self._with_overlays = with_overlays
        self._files = engine.ruleset
        self._overlaid: dict[str, RuleSet] = {}
        self._make_body = recording.body_maker(engine.ruleset.transaction)
        self._facts = facts = facts_read(engine.ruleset)
        self._event_types = {aggregate.source for aggregate in engine.ruleset.aggregates} | {*engine.ruleset.deciders}
        self._outcome = recording.facts_maker(facts - {"fraud", "decision"})
        # A report brings these again, which must not undo what an earlier label said.
        self._lasting = recording.facts_maker(facts - {"fraud", "decision", *recording.facts_apart})
        self.receipts: Callable[[Row, FeedbackReceipt], None] | None = None
        self.event_answers: Callable[[EventAnswer], None] | None = None
        self._reported: list[Row] = []

    async def play(self, chunk: Chunk) -> list[Answer | Problem]:
        answers: list[Answer | Problem] = []
        steps: list[Step] = []
        for moment in chunk:
            if isinstance(moment, Moment):
                steps += self._steps(*moment)
            elif isinstance(moment, OtherEvent):
                steps += [moment] if moment.event_type in self._event_types else []
            elif isinstance(moment, PastOverlay):
                answers += await self._run(steps)
                steps = []
                await self._lay(moment)
            elif isinstance(moment, ListNote) and moment.entry is not None:
                answers += await self._run(steps)
                steps = []
                await self._engine.lists.replay(moment.list, moment.entry, moment.after)
        return answers + await self._run(steps)

    async def _lay(self, past: PastOverlay) -> None:
        """While a change reached the workers, events of two rule sets took turns, so the latest few are kept."""
        if self._with_overlays:
            overlay = past.over(self._files)
            ruleset = self._overlaid.pop(overlay.text, None) or self._files.overlaid(overlay)
            self._overlaid = dict(list(self._overlaid.items())[-3:]) | {overlay.text: ruleset}
            await self._engine.overlay.replay(ruleset)

    def _steps(self, row: Row, report: Body | None, at_ms: int | None, terms: Body | None) -> list[Step]:
        if report is not None and self._facts.isdisjoint(report):
            return []
        body = self.body(row)
        facts = self._outcome(row) if report is None else self._lasting(row) | report
        steps: list[Step] = [Score(body)] if report is None else []
        if terms and terms.keys().isdisjoint(self._engine.ruleset.facts.names):  # A declared fact keeps its name.
            facts = terms if "undo" in terms else facts | terms
        if facts:
            steps.append(Feedback({"id": body["id"], "transaction": body, **facts}, None, at_ms or row[0]))
            self._reported.append(row)
        return steps

    async def _run(self, steps: Sequence[Step]) -> list[Answer | Problem]:
        answers: list[Answer | Problem] = []
        reported = iter(self._reported)
        self._reported = []
        for step, result in zip(steps, await self._engine.run(steps), strict=True):
            if isinstance(result, Problem) and result.status >= 500:
                raise result
            if isinstance(step, Score) and isinstance(result, Answer | Problem):
                answers.append(result)
            elif isinstance(result, EventAnswer) and self.event_answers:
                self.event_answers(result)
            elif (
                isinstance(step, Feedback)
                and (row := next(reported))
                and isinstance(result, FeedbackReceipt)
                and self.receipts
            ):
                self.receipts(row, result)
        return answers

    def body(self, row: Row) -> Body:
        return self._make_body(row)
