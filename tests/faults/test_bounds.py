"""Work and storage grow no faster than the job."""

import asyncio
import re

import pytest

from support.crashes import die_after_counting
from support.engines import DAY, HOUR, SECOND, keys_of, namespace, payment, rules, running
from velocheck.errors import Problem
from velocheck_loadtest.chaos.proxy import Proxy

FRAUDS = "{frauds: {agg: count, by: card_id, where: fraud, window: 1d}}"


def script_calls(server):
    found = re.findall(rb"cmdstat_(?:evalsha|fcall):calls=(\d+)", server.admin("INFO", "commandstats"))
    return sum(map(int, found))


class SlowRedis(Proxy):
    """Passes requests on at a fixed rate of bytes, so that an event costs the same time on any machine."""

    seconds_a_byte = 0

    async def _relay(self, from_client, to_client):
        throttled = asyncio.StreamReader()

        async def trickle():
            while data := await from_client.read(2048):
                await asyncio.sleep(len(data) * self.seconds_a_byte)
                throttled.feed_data(data)
            throttled.feed_eof()

        await asyncio.gather(trickle(), super()._relay(throttled, to_client))


async def test_a_batch_of_costly_events_uses_up_no_deadline(redis):
    ruleset = rules(more="fields: {note: string}", deadline="1s")
    async with SlowRedis(redis.port) as slow, running(ruleset, f"redis://127.0.0.1:{slow.port}") as engine:
        await engine.score(payment())
        slow.seconds_a_byte = 0.000_02  # A kilobyte takes 20 ms, so 64 events would take longer than the deadline.
        singles = []
        async with asyncio.TaskGroup() as tasks:
            batch = tasks.create_task(engine.score_many([payment(note="x" * 1000) for _ in range(70)]))
            while not batch.done():
                singles.append(await engine.score(payment()))
        slow.seconds_a_byte = 0
        assert len(singles) > 1 and not any(answer.degraded for answer in batch.result() + singles)


async def test_simultaneous_reports_on_one_id_cost_a_few_calls_each(redis):
    async with running(rules(FRAUDS), redis.url) as engine:
        answer = await engine.score(payment())
        before = script_calls(redis)
        await asyncio.gather(*[engine.feedback({"id": answer.id, "fraud": at % 2 == 1}) for at in range(200)])
        assert script_calls(redis) - before < 200 * 5
        assert (await engine.score(payment())).features == {"frauds": 1}


async def test_reports_beyond_the_limit_are_refused_at_once(redis_url):
    async with running(rules(FRAUDS), redis_url) as engine:
        answers = await engine.score_many([payment() for _ in range(520)])
        reports = [engine.feedback({"id": answer.id, "fraud": True}) for answer in answers]
        results = await asyncio.gather(*reports, return_exceptions=True)
    assert [result.status for result in results if isinstance(result, Problem)] == [503] * 8


@pytest.mark.parametrize(
    ("agg", "value", "most_bytes"),
    [("sum, of: amount", 3, 25_000), ("distinct, of: amount", 2, 150_000), ("last, of: id", "x", 75_000)],
)
@pytest.mark.slow
async def test_events_far_older_than_the_window_do_not_pile_up(in_memory_url, agg, value, most_bytes):
    ruleset = rules(f"{{f: {{agg: {agg}, by: merchant_id, window: 5m}}}}")
    async with running(ruleset, in_memory_url, replay=True, remember=False) as engine:
        await engine.score(payment(DAY))
        await engine.score_many([payment(at * SECOND, at, id=f"a long id {at}") for at in range(3000)])
        used = sum([await engine.link.call("MEMORY", "USAGE", key, "SAMPLES", 0) for key in await keys_of(engine)])
        assert used < most_bytes
        assert (await engine.score(payment(DAY, 2, id="x"))).features["f"] == value


async def test_editing_a_list_does_not_keep_the_whole_rule_set_each_time(redis_url, tmp_path):
    def edition(number):
        (tmp_path / "bad.txt").write_text(f"card {number}\n")
        more = f"# {'padding ' * 2000}\nlists: {{bad: {{file: bad.txt}}}}"
        return rules("{}", "[{id: r, when: card_id in bad, action: review}]", more, tmp_path, keep_decisions="1h")

    name, body = namespace(), payment(card_id="card 0")
    async with running(edition(0), redis_url, name) as engine:
        first = await engine.score(body)
        for number in range(1, 20):
            await engine.activate(edition(number))
        lifetimes = {key: await engine.link.call("PTTL", key) for key in await keys_of(engine) if b":ruleset" in key}
        lasting = [key for key, ttl in lifetimes.items() if ttl > 2 * HOUR]
        assert sum([await engine.link.call("STRLEN", key) for key in lasting]) < 2 * 16_000
    async with running(rules(), redis_url, name) as later:
        (waiting,) = (await later.reviews.page()).decisions
        assert (waiting.ruleset, waiting.rules[0].id) == (first.ruleset, "r")
        assert (await later.stored_ruleset(first.ruleset))["sources"] == dict(edition(0).sources)


async def test_the_rules_run_once_for_an_event(url):
    ruleset = rules(
        FRAUDS[:-1] + """, n: {agg: count, by: card_id, where: 'decision != "block"', window: 1d}}""",
        """
  - {id: a, when: amount == 1, action: review}
  - {id: b, when: amount == 2, action: block}
  - {id: c, when: amount == 3, action: block, add_to: {list: seen, value: card_id, for: 1h}}""",
        "lists: {seen: {managed: true}}",
    )
    runs, evaluate = [], ruleset.evaluate
    ruleset.deciders[None].evaluate = lambda row, *rest: runs.append(row[0]) or evaluate(row, *rest)
    bodies = [payment(0, amount) for amount in range(4)]
    async with running(ruleset, url) as engine:
        for body in bodies:
            await engine.score_many([body, body])
            await engine.feedback({"id": body["id"], "fraud": True})
    assert runs == [body["id"] for body in bodies]


async def test_simultaneous_erasures_share_their_reading_of_the_records(redis):
    async with running(rules(rules="[{id: r, when: amount > 0, action: review}]"), redis.url) as engine:
        await engine.score_many([payment(card_id=f"c{at}") for at in range(1000)])
        await engine.drain()
        redis.admin("CONFIG", "RESETSTAT")
        erasures = await asyncio.gather(*[engine.erase("card_id", f"c{at}") for at in range(50)])
        assert [erasure.decisions for erasure in erasures] == [1] * 50
        assert int(re.search(rb"keyspace_hits:(\d+)", redis.admin("INFO", "stats"))[1]) < 4 * 1000


async def test_simultaneous_erasures_share_one_reading_of_the_pending_records(redis):
    async with running(rules(), redis.url) as engine:
        await engine.score(payment())
        for _ in range(100):
            await die_after_counting(engine, payment())
        redis.admin("CONFIG", "RESETSTAT")
        await asyncio.gather(*[engine.erase("card_id", f"other-{n}") for n in range(30)])
        reads = re.search(rb"keyspace_hits:(\d+)", await engine.link.call("INFO", "stats"))
        assert 100 <= int(reads[1]) < 10 * 100
