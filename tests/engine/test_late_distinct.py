"""A late event on a long key gets an exact `distinct`, for work that does not follow the events after it."""

import random

import pytest

from support.engines import HOUR, MINUTE, SECOND, payment, rules, running
from support.redis_servers import RedisServer

SESSION = rules(
    "{n: {agg: distinct, of: device, by: card_id, window: {session: 30m, within: 1d}}}",
    more="fields: {device: string}",
    reorder="0s",
)


@pytest.mark.parametrize("arrival", ["in order", "after a later event", "backwards"])
@pytest.mark.slow
async def test_the_commands_for_a_late_event_are_few_however_the_others_came(tmp_path, arrival):
    rng = random.Random(1)
    events = [(at * SECOND // 2, f"d{rng.randrange(5000)}") for at in range(6000)]
    sent = {"in order": events, "after a later event": [events[-1], *events[:-1]], "backwards": events[::-1]}[arrival]
    with RedisServer(tmp_path) as server:
        async with running(SESSION, server.url, replay=True) as engine:
            await engine.score_many([payment(t, device=device) for t, device in sent])
            for t in (15 * MINUTE + 1, 25 * MINUTE + 1, 49 * MINUTE + 1):
                await engine.drain(5)
                await engine.link.call("CONFIG", "RESETSTAT")
                answer = await engine.score(payment(t, device="d1"))
                stats = await engine.link.call("INFO", "commandstats")
                assert answer.features["n"] == len({device for at, device in events if at <= t} | {"d1"})
                assert sum(int(line.split(b"calls=")[1].split(b",")[0]) for line in stats.splitlines()[1:]) < 400


async def test_a_longer_delay_is_exact_although_the_index_has_forgotten_that_part(redis_url):
    def delayed(delay):
        feature = f"{{n: {{agg: distinct, of: device, by: card_id, window: 5h, delay: {delay}}}}}"
        return rules(feature, more="fields: {device: string}", late="1m")

    async with running(delayed("1s"), redis_url) as engine:
        await engine.score_many([payment(at * 10 * SECOND, device=f"d{at % 1070}") for at in range(1080)])
        await engine.activate(delayed("5m"))
        assert (await engine.score(payment(3 * HOUR, device="d0"))).features["n"] == 1051
