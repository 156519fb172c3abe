"""A namespace that an earlier release's engine wrote moves to today's storage format."""

import asyncio
import random

import pytest

from support.earlier_releases import engine_of
from support.engines import namespace, payment, rules, running
from support.links import linked
from support.redis_servers import SURVIVES_A_KILL, RedisServer
from support.streams import FIRST_SUITES, check, ruleset_for, steps_for
from velocheck.engine import Score
from velocheck_state import Keys, State, id_digest
from velocheck_state.constants import LONGEST_MS
from velocheck_state.link import Unavailable, Unsuitable, scan_keys
from velocheck_state.migrations import FORMAT, earlier_servers, format_1, marker

COUNTING = rules("{n: {agg: count, by: card_id, window: 1h}}")
CARDS = [f"c{n}" for n in range(600)]


@pytest.fixture
def url(shared_redis):
    """Release 1 does not run on Kvrocks."""
    return shared_redis("valkey", "node").url


async def mark(url, name, number):
    """Release 2 writes format 1 for a minute after this, as it did beside release 1."""
    async with linked(url) as link:
        await link.call("SET", Keys(name).format, number, "PX", LONGEST_MS)


async def entity_types(link, name):
    prefix = Keys(name).prefix + b"{"
    keys = [key async for step in scan_keys(link, prefix) for key in step if key.endswith(b"}")]
    return set(await asyncio.gather(*[link.call("TYPE", key) for key in keys]))


async def indexed(engine, card):
    """The keys of the records in a card's index, newest first."""
    return [entry.key for entry in await engine._state.inspector.decisions_of(card, None, 10_000)]


def record_keys(name, steps):
    return {Keys(name).record(id_digest(None, step.body["id"])) for step in steps}


def one_for_each_card(at):
    return [Score(payment(at, card_id=card)) for card in CARDS]


@pytest.mark.slow
@pytest.mark.parametrize("suite", FIRST_SUITES)
async def test_windows_agree_with_a_scan_across_the_upgrade_from_release_1(release, no_watch, url, suite):
    rng = random.Random(5)
    name = namespace()
    features = FIRST_SUITES[suite]
    ruleset = ruleset_for(features)
    steps = steps_for(rng, features, 600, silences=(300, 400, 280, 20, 1, 0, 0))
    with engine_of(release(1), ruleset, url, name) as run_old:
        results = run_old(steps[: len(steps) // 2])
    async with running(ruleset, url, name) as new:
        assert await entity_types(new.link, name) == {b"string"}
        results += await new.run(steps[len(results) :])
    assert check(rng, features, steps, results, check_share=0.05) > 300


@pytest.mark.slow
async def test_servers_that_start_at_once_convert_what_format_2_had_left(release, no_watch, any_redis_url):
    """One card is busy and one is written again in format 2, which leaves its old index in a string."""
    name = namespace()
    busy = [Score(payment(at, card_id="busy")) for at in range(1100)]
    again = [Score(payment(at, card_id="again")) for at in range(3)]
    quiet = one_for_each_card(0)[:50]
    await mark(any_redis_url, name, 1)
    with engine_of(release(2), COUNTING, any_redis_url, name) as run_old:
        run_old([*busy, *again[:2], *quiet])
    await mark(any_redis_url, name, 2)
    with engine_of(release(2), COUNTING, any_redis_url, name) as run_old:
        run_old(again[2:])

    async def start():
        async with linked(any_redis_url) as link:
            assert await State(link, Keys(name)).format.open()
            return await entity_types(link, name)

    async with linked(any_redis_url) as link:
        assert await State(link, Keys(name)).format.read() == 2
        assert await entity_types(link, name) == {b"hash", b"string"}
    assert await asyncio.gather(start(), start(), start()) == [{b"string"}] * 3
    async with running(COUNTING, any_redis_url, name) as new:
        for card, steps in {"busy": busy, "again": again, "c7": quiet[7:8]}.items():
            assert set(await indexed(new, card)) == record_keys(name, steps)
            assert (await new.score(payment(2000, card_id=card))).features == {"n": len(steps) + 1}
        assert not await new.link.call("EXISTS", Keys(name).entity_of("card_id", "busy") + b":n4d5f0fd8fe3e")


async def test_a_namespace_that_never_had_format_1_is_not_walked(release, no_watch, url, monkeypatch):
    name = namespace()
    with engine_of(release(2), COUNTING, url, name) as run_old:
        run_old([Score(payment())])
    monkeypatch.setattr(format_1, "convert", lambda *_: pytest.fail("its keys were walked"))
    async with running(COUNTING, url, name) as new:
        assert await new._state.format.read() == FORMAT
        assert (await new.score(payment(1))).features == {"n": 2}


async def test_a_migration_that_is_killed_with_its_redis_is_taken_up(release, no_watch, tmp_path, monkeypatch):
    name = namespace()
    past = one_for_each_card(0)
    convert = format_1.convert
    monkeypatch.setattr(marker, "LEASE_MS", 500)
    with RedisServer(tmp_path, *SURVIVES_A_KILL) as server:

        async def killed_after_a_step(link, keys):
            async for count in convert(link, keys):
                server.kill()
                yield count

        with engine_of(release(1), COUNTING, server.url, name) as run_old:
            run_old(past)
        with monkeypatch.context() as patched:
            patched.setattr(format_1, "convert", killed_after_a_step)
            async with linked(server.url) as link:
                with pytest.raises(Unavailable):
                    await State(link, Keys(name)).format.open()
        server.start()
        async with linked(server.url) as link:
            assert await entity_types(link, name) == {b"hash", b"string"}
        with (
            pytest.raises(RuntimeError, match="holds storage format 3"),
            engine_of(release(1), COUNTING, server.url, name),
        ):
            pass
        async with running(COUNTING, server.url, name) as new:
            assert await entity_types(new.link, name) == {b"string"}
            assert {key for card in CARDS for key in await indexed(new, card)} == record_keys(name, past)
            assert {answer.features["n"] for answer in await new.run(one_for_each_card(1))} == {2}


async def test_an_entity_that_the_walk_missed_still_counts(release, url):
    name = namespace()
    with engine_of(release(1), COUNTING, url, name) as run_old:
        run_old([Score(payment())])
    await mark(url, name, FORMAT)
    async with running(COUNTING, url, name) as new:
        assert await entity_types(new.link, name) == {b"hash"}
        assert (await new.score(payment(1))).features == {"n": 2}


@pytest.mark.slow
@pytest.mark.parametrize(("number", "written"), [(1, 1), (2, 1), (2, 2)])
async def test_neither_release_starts_beside_the_other(release, url, number, written):
    """Release 2 does not renew the marker while it writes format 1."""
    name = namespace()
    await mark(url, name, written)
    with engine_of(release(number), COUNTING, url, name) as run_old:
        with pytest.raises(Unsuitable, match=r"an earlier release is running .* Stop every earlier `serve`"):
            async with running(COUNTING, url, name):
                pass
        assert run_old([Score(payment())])[0].features == {"n": 1}
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(earlier_servers, "WATCH_S", 0.3)
        async with running(COUNTING, url, name) as new:
            assert (await new.score(payment(1))).features == {"n": 2}
    with pytest.raises(RuntimeError, match="holds storage format 3"), engine_of(release(number), COUNTING, url, name):
        pass
