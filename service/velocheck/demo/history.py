"""Scores and labels the simulated past, so that every page of the console has something to show."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby

from velocheck.answers import Answer
from velocheck.archive import opener
from velocheck.engine import Engine, Feedback, Score, open_engine
from velocheck.errors import Problem
from velocheck.follower.follower import Follower
from velocheck.metrics import Tally
from velocheck.simulator import Item
from velocheck.simulator.world import HOUR, MINUTE
from velocheck.stats import SPANS, Recorder
from velocheck_rules import RuleSet, parse_duration
from velocheck_state import Keys, State
from velocheck_state.decisions.counters import Counters

_STEP_S = SPANS["10m"].step_s
_OPEN_MS = parse_duration("20m")
"""Reviews older than this have had their verdict, and older fraud has mostly been reported."""

Scored = list[tuple[Item, Answer]]


async def score_history(ruleset: RuleSet, redis_url: str, archive: str, items: Sequence[Item]) -> None:
    """The decisions are counted and archived at their own times. They are not timed, since nobody waited for them."""
    recorder, scored, now_ms = Recorder(), Scored(), items[0].at_ms
    async with open_engine(ruleset, redis_url, archive=opener(archive)) as engine:
        state = State(engine.link, Keys("default"))
        with closing(Follower(archive, state, ruleset, past=lambda: now_ms)) as follower:
            await follower.prepare()
            await _set_limits(engine, items)
            for _, batch in groupby(items, lambda item: _batch(item.at_ms, items[-1].at_ms)):
                for bucket, group in groupby(batch, lambda item: item.at_ms // 1000 // _STEP_S):
                    tally = Tally(bucket * _STEP_S)
                    for item, answer in await _score(engine, list(group)):
                        tally.count(answer)
                        scored.append((item, answer))
                        now_ms = item.at_ms
                    recorder.add(tally)
                await recorder.send(Counters(engine.link, engine.prefix))
                await engine.drain()
                await follower.step()
            await engine.declare_whole(items[0].at_ms)
            await engine.run(list(_labels(scored, now_ms - _OPEN_MS)), patient=True)
            bursts = {
                item.body["card_id"] for item, answer in scored if "card-burst" in [hit.id for hit in answer.rules]
            }
            await engine.lists.put_many("blocked_cards", sorted(bursts), parse_duration("24h"), "day-shift", "bursts")


def _batch(at_ms: int, last_ms: int) -> int:
    """Each batch takes a while to archive, so only the last hour has one for every minute."""
    return at_ms - at_ms % (MINUTE if last_ms - at_ms < HOUR else HOUR // 2)


async def _set_limits(engine: Engine, items: Sequence[Item]) -> None:
    merchants = Counter(item.body["merchant_id"] for item in items if item.kind == "transaction")
    for merchant, _ in merchants.most_common(3):
        await engine.tables.put("merchant_limits", merchant, {"max_usd": 900}, "day-shift")


async def _score(engine: Engine, items: Sequence[Item]) -> Scored:
    steps = [Score(item.body) if item.kind == "transaction" else Feedback(item.body) for item in items]
    results = await engine.run(steps, patient=True)
    for problem in (result for result in results if isinstance(result, Problem)):
        raise problem
    return [(item, result) for item, result in zip(items, results, strict=True) if isinstance(result, Answer)]


def _labels(scored: Scored, before_ms: int) -> Iterator[Feedback]:
    """The simulator knows which payments are fraud. A blocked one gets no chargeback."""
    for item, answer in (pair for pair in scored if pair[0].at_ms < before_ms):
        if answer.decision == "review":
            note = f"Simulated verdict: {item.attack or 'an ordinary payment'}"
            yield Feedback({"id": answer.id, "fraud": bool(item.attack), "label_note": note}, "day-shift")
        elif item.attack and answer.decision != "block":
            yield Feedback({"id": answer.id, "fraud": True}, "chargebacks")
