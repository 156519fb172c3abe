"""On a cluster, no slot is touched in proportion to all the payments. This counts calls, with the timers stopped."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from support.archives import reading
from support.engines import MINUTE, namespace, payment, running
from support.list_copies import not_following
from support.monitor import monitored
from velocheck.engine.upkeep import Upkeep
from velocheck.times import Millis, now_ms
from velocheck_rules import load_sources, packaged_rules
from velocheck_state import list_flags, marks
from velocheck_state.decisions import sample
from velocheck_state.link import slot_of

PAYMENTS = 240
FEW = 30
"""A slot that a payment's own keys lie in takes about five calls, and a few payments may share one by chance."""
LONG_S = 600
MORE = """
version: 1
settings: {deadline: 30s}
lists: {currencies: {managed: true}}
tables: {limits: {managed: true, columns: {most: number}}}
rules:
  - {id: over, when: "amount > limits[merchant_id].most or amount > 100", action: review}
  - {id: currency, when: currency in currencies, action: block}
  - {id: again, stage: feedback, when: status == 'declined' and card_id in trusted_cards, action: review}
"""


@pytest.fixture
def cluster(shared_redis, monkeypatch):
    async def never(*_):
        pass

    monkeypatch.setattr(Upkeep, "_repeat", never)
    monkeypatch.setattr(list_flags, "FLAG_MS", LONG_S * 1000)
    monkeypatch.setattr(list_flags, "LEASE_MS", LONG_S * 1000)
    monkeypatch.setattr(sample, "SAMPLE_SIZE", 1)  # It takes every payment only until it is full.
    return shared_redis("valkey", "cluster")


def shipped_rules_and_more():
    folder = packaged_rules()
    sources = {path.name: path.read_text() for path in sorted(folder.glob("*.yaml")) if ".test." not in path.name}
    return load_sources(sources | {"more.yaml": MORE}, folder)


def payments():
    """They share only their currency, and every other one is reviewed."""
    return [
        payment(None, 200 if at % 2 else 20, card_id=f"c{at}", merchant_id=f"m{at}", currency="USD")
        | {"ip": f"11.{at % 200}.{at // 200}.1"}
        for at in range(PAYMENTS)
    ]


@asynccontextmanager
async def busy_slots(cluster, engine):
    """Gives a dict, which after the block has each slot that took more than a few calls: how many, and its keys."""
    busy = {}
    async with not_following(engine), monitored(cluster, engine.prefix) as calls:
        yield busy
        await engine.drain()
    counts = Counter(slot for call in calls for slot in set(map(slot_of, call)))
    assert len(counts) > PAYMENTS
    keys = set().union(*calls)
    for slot, count in counts.items():
        if count > FEW:
            busy[slot] = (count, sorted(key for key in keys if slot_of(key) == slot)[:3])


@pytest.mark.parametrize("has_archive", [True, False])
async def test_payments_pass_through_one_slot_of_each_primary_and_share_no_other(cluster, tmp_path, has_archive):
    ruleset = shipped_rules_and_more()
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    opened = reading(ruleset, cluster.url, database, namespace()) if has_archive else running(ruleset, cluster.url)
    async with opened as engine, busy_slots(cluster, engine) as busy:
        answers = [await engine.score(body) for body in payments()]
    assert Counter(answer.decision for answer in answers) == {"allow": PAYMENTS // 2, "review": PAYMENTS // 2}
    assert sorted(cluster.owner(slot).port for slot in busy) == sorted(node.port for node in cluster.nodes), busy
    counts = [count for count, _ in busy.values()]
    assert max(counts) < 1.5 * sum(counts) / len(counts), busy


async def test_reports_on_old_payments_share_no_slot(cluster, monkeypatch):
    monkeypatch.setattr(marks, "IN_USE_S", LONG_S)
    later_ms = 0
    async with running(shipped_rules_and_more(), cluster.url, clock=lambda: now_ms() + later_ms) as engine:
        answers = await engine.score_many(payments())
        later_ms = 3 * MINUTE
        async with busy_slots(cluster, engine) as busy:
            for answer in answers:
                await engine.feedback({"id": answer.id, "status": "declined"})
    assert busy == {}


async def test_reports_that_come_before_their_payments_share_no_slot(cluster, monkeypatch):
    monkeypatch.setattr(marks, "IN_USE_S", LONG_S)
    async with running(shipped_rules_and_more(), cluster.url) as engine, busy_slots(cluster, engine) as busy:
        for body in payments():
            transaction = body | {"timestamp": Millis(now_ms())}
            await engine.feedback({"id": body["id"], "status": "declined", "transaction": transaction})
    assert busy == {}


async def test_a_first_mark_is_stored_only_once_every_worker_would_look_for_it(cluster):
    name = namespace()
    ruleset = shipped_rules_and_more()
    async with running(ruleset, cluster.url, name) as one, running(ruleset, cluster.url, name) as other:
        assert (await other._state.marks.in_use()).fields == set()
        in_use = marks.MarksInUse({"card_id"}, {"secret": ""})
        await asyncio.gather(*[one._state.marks.put(digest, b"mark", 1, MINUTE, in_use) for digest in "ab"])
        assert await other._state.marks.in_use() == in_use
