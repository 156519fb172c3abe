"""Scores the simulated past, so that every page of the console has something to show."""

from collections.abc import Sequence
from itertools import groupby

from velocheck.answers import Answer
from velocheck.engine import Feedback, Score, open_engine
from velocheck.errors import Problem
from velocheck.metrics import Tally
from velocheck.simulator import Item
from velocheck.stats import SPANS, Recorder
from velocheck_rules import RuleSet, parse_duration
from velocheck_state.decisions.counters import Counters

_STEP = SPANS["10m"].step_s


async def score_history(ruleset: RuleSet, redis_url: str, items: Sequence[Item]) -> None:
    """The decisions are counted at their own times. They are not timed, since nobody waited for them."""
    recorder = Recorder()
    burst_cards = set()
    async with open_engine(ruleset, redis_url) as engine:
        for bucket, group in groupby(items, lambda item: item.at_ms // 1000 // _STEP):
            tally = Tally()
            steps = [Score(item.body) if item.kind == "transaction" else Feedback(item.body) for item in group]
            for step, result in zip(steps, await engine.run(steps, patient=True), strict=True):
                if isinstance(result, Problem):
                    raise result
                if isinstance(result, Answer):
                    tally.count(result)
                    if any(hit.id == "card-burst" for hit in result.rules):
                        burst_cards.add(step.body["card_id"])
            recorder.add(tally, bucket * _STEP)
            await recorder.send(Counters(engine.link, engine.prefix))
        await engine.declare_whole(items[0].at_ms)
        for card in burst_cards:
            await engine.lists.put("blocked_cards", card, parse_duration("24h"))
