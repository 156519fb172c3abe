import asyncio
from types import SimpleNamespace

import pytest

from support.service import fresh
from velocheck.answers import Answer, Hit
from velocheck.console.overview import read_stats
from velocheck.metrics import Tally
from velocheck.stats import Recorder
from velocheck_state.decisions.counters import Counters
from velocheck_state.link import Unavailable, connect

NOW = 1_772_366_400  # 2026-03-01T12:00:00Z


def answer(decision="allow", rules=(), shadow=(), duplicate=False, degraded=False):
    live, quiet = ([Hit(name, None, 0, None) for name in names] for names in (rules, shadow))
    return Answer("t", "", decision, 0, live, quiet, {}, [], duplicate, degraded, "r")


@pytest.fixture
async def store(any_redis_url):
    link = await connect(any_redis_url, stall_s=None)
    yield SimpleNamespace(link=link, prefix=f"{fresh()}:".encode())
    await link.close()


def failing(store, *, after_running):
    async def run(*call):
        if after_running:
            await store.link.run(*call)
        raise Unavailable("the connection was lost")

    return SimpleNamespace(link=SimpleNamespace(run=run), prefix=store.prefix)


def tally(*answers, seconds=0.001):
    counted = Tally(NOW)
    for each in answers:
        counted.count(each, seconds)
    return counted


async def record(recorder, store, counted, second):
    counted.second = second
    recorder.add(counted)
    await recorder.send(Counters(store.link, store.prefix))


async def test_the_counts_of_workers_add_up_in_every_span(store):
    one = tally(answer("block", rules=["a:b"], shadow=["s"]), answer("block", rules=["a:b"], duplicate=True))
    two = tally(answer("block", rules=["a:b"]), answer(degraded=True))
    two.shed, two.dropped = 1, 3
    await asyncio.gather(record(Recorder(), store, one, NOW - 25), record(Recorder(), store, two, NOW))
    for span in ("10m", "1h", "24h"):
        stats = await read_stats(store, span, NOW)
        assert stats.decisions == {"allow": 1, "review": 0, "challenge": 0, "block": 2}
        assert (stats.rules, stats.shadow) == ({"a:b": 2}, {"s": 1})
        assert (stats.degraded, stats.shed, stats.dropped, stats.latency.count) == (1, 1, 3, 4)
    blocked = [bucket.start for bucket in (await read_stats(store, "10m", NOW)).buckets if bucket.decisions["block"]]
    assert blocked == ["2026-03-01T11:59:30.000Z", "2026-03-01T12:00:00.000Z"]
    assert (await read_stats(store, "10m", NOW + 590)).decisions["block"] == 1


async def test_a_percentile_is_never_low_and_at_most_one_bin_high(store):
    counted = Tally(NOW)
    for milliseconds in range(1, 1001):
        counted.count(answer(), milliseconds / 1000)
    await record(Recorder(), store, counted, NOW)
    latency = (await read_stats(store, "10m", NOW)).latency
    assert latency.over_slo == 750
    for got, exact in [(latency.p50_ms, 500), (latency.p99_ms, 990), (latency.p999_ms, 999)]:
        assert exact <= got <= exact * 1.091


@pytest.mark.parametrize("after_running", [False, True], ids=["lost call", "lost reply"])
async def test_counts_made_in_an_outage_are_added_once_at_their_own_time(store, after_running):
    recorder = Recorder()
    for second in (NOW - 20, NOW - 19, NOW - 18, NOW - 10):
        await record(recorder, failing(store, after_running=after_running), tally(answer()), second)
    await record(recorder, store, tally(), NOW)
    buckets = (await read_stats(store, "10m", NOW)).buckets
    assert [bucket.decisions["allow"] for bucket in buckets[-3:]] == [3, 1, 0]


async def test_the_keys_keep_their_names_and_expire(redis_url):
    link = await connect(redis_url, stall_s=None)
    store = SimpleNamespace(link=link, prefix=f"{fresh()}:".encode())
    await record(Recorder(), store, tally(answer(), seconds=0), NOW)
    keys = sorted(await link.call("KEYS", store.prefix + b"*"))
    lifetimes = [await link.call("TTL", key) for key in keys]
    fields = await link.call("HKEYS", keys[0])
    await link.close()
    *buckets, writer = (key.removeprefix(store.prefix).decode() for key in keys)
    assert buckets == ["{stats}:10:177236640", "{stats}:1800:984648", "{stats}:60:29539440"]
    assert writer.startswith("{stats}:worker:")
    assert sorted(fields) == [b"decision:allow", b"latency:-143"]
    assert min(lifetimes) > 0
