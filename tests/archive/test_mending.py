"""After Redis has mended itself, every value is what it would have been with no loss."""

import asyncio
import random
from contextlib import closing

import pytest
import sqlalchemy as sa

from support.archives import archived_rules, archiving, reading, rows_of, settled
from support.copies import copy_of_redis
from support.engines import DAY, HOUR, namespace, payment, rules, running
from support.outages import until
from support.redis_servers import RedisCluster, RedisServer
from support.streams import BLOCK_13, FIELDS, LATE, REORDER, SUITES, check, steps_for
from velocheck.archive import lists, marks, schema
from velocheck.archive.database import Database
from velocheck.records.notes import ListNote
from velocheck.times import now_ms
from velocheck_state import Entry, Keys, id_digest
from velocheck_state.link import slot_of

SKETCHES = """
  uses: {agg: approx_frequency, of: merchant_id, by: card_id, window: 1h}
  middle: {agg: approx_percentile, of: amount, p: 50, by: merchant_id, window: 1h}
  shop: {agg: count, by: merchant_id, window: 1h}
  since: {agg: first_seen, by: card_id, forget_after: 1d}"""
LISTS = archived_rules(
    "{}",
    "[{id: again, when: amount == 13, action: block, add_to: {list: frozen, value: card_id, for: 1h}}]",
    "lists: {frozen: {managed: true}}",
)


@pytest.fixture(params=["node", "one primary", "cluster"])
def store(request, tmp_path):
    """The URL, and the servers that are to lose data."""
    if request.param == "node":
        with RedisServer(tmp_path / "redis") as server:
            yield server.url, [server]
    else:
        shared = request.getfixturevalue("cluster")
        yield shared.url, shared.nodes[1:2] if request.param == "one primary" else shared.nodes


def losing(servers, loss):
    """Gives the function that does the harm."""
    harms = [
        copy_of_redis(each) if loss == "put back" else lambda each=each: each.admin("FLUSHALL") for each in servers
    ]
    return lambda: [harm() for harm in harms]


async def mended(engine, caplog, harm):
    await settled(engine)
    await asyncio.sleep(0.3)  # A cluster's beacons are raised just after the journal is trimmed.
    harm()
    await until(lambda: "has been rebuilt" in caplog.text)
    await engine.archive.watch(DAY)
    await until(lambda: not engine.rebuilding)


@pytest.mark.parametrize(
    ("suite", "loss"),
    [
        ("later facts", "put back"),
        ("other windows", "flush"),
        ("joins", "put back"),
        ("facts in periods and markers", "flush"),
        ("facts in of", "put back"),
    ],
)
@pytest.mark.slow
async def test_values_agree_with_a_scan_of_every_event(store, tmp_path, caplog, suite, loss):
    caplog.set_level("INFO")
    rng, (url, servers), features = random.Random(5), store, SUITES[suite]
    declared = "".join(f"\n  f{at}: {feature.yaml()}" for at, feature in enumerate(features))
    ruleset = archived_rules(declared, BLOCK_13, FIELDS, reorder=f"{REORDER}ms", late=f"{LATE}ms")
    steps = steps_for(rng, features, 210, silences=(300, 400, 280, 20, 2, 0, 0))
    third = len(steps) // 3
    async with archiving(ruleset, url, f"sqlite:///{tmp_path}/archive.sqlite") as engine:
        results = await engine.run(steps[:third])
        harm = losing(servers, loss)
        results += await engine.run(steps[third : 2 * third])
        await mended(engine, caplog, harm)
        results += await engine.run(steps[2 * third :])
    assert check(rng, features, steps, results, 0.5) > 300


@pytest.mark.parametrize("loss", ["flush", "put back"])
@pytest.mark.slow
async def test_a_sketch_counts_each_event_once(store, redis_url, tmp_path, caplog, loss):
    caplog.set_level("INFO")
    url, servers = store
    bodies = [payment(at * 1000, 1 + at % 50, card_id=f"c{at % 12}", merchant_id=f"m{at % 5}") for at in range(180)]
    async with archiving(archived_rules(SKETCHES), url, f"sqlite:///{tmp_path}/archive.sqlite") as engine:
        await engine.score_many(bodies[:60])
        await settled(engine)
        await asyncio.sleep(0.3)
        harm = losing(servers, loss)
        await engine.score_many(bodies[60:120])
        await mended(engine, caplog, harm)
        found = [answer.features for answer in await engine.score_many(bodies[120:])]
    async with running(rules(SKETCHES), redis_url) as unharmed:
        assert found == [answer.features for answer in await unharmed.score_many(bodies)][120:]


@pytest.mark.slow
async def test_a_sketch_alone_on_its_key_is_spared_what_the_copy_had_and_the_archive_lacked(store, tmp_path, caplog):
    caplog.set_level("INFO")
    url, servers = store
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    ruleset = archived_rules("{uses: {agg: approx_frequency, of: merchant_id, by: card_id, window: 1h}}")

    async def uses(engine):
        answers = await engine.score_many([payment(card_id=f"c{at}") for at in range(12)])
        await engine.drain()
        return {answer.features["uses"] for answer in answers}

    async with archiving(ruleset, url, database) as engine:
        await uses(engine)
        await settled(engine)
        await asyncio.sleep(0.3)
    async with reading(ruleset, url, database, engine.namespace) as engine:
        await uses(engine)
        harm = losing(servers, "put back")
    async with archiving(ruleset, url, database, engine.namespace) as engine:
        assert await uses(engine) == {3}
        await mended(engine, caplog, harm)
        assert await uses(engine) == {4}


@pytest.mark.parametrize("loss", ["flush", "put back"])
async def test_an_id_that_was_used_again_is_restored_as_the_later_payment(tmp_path, caplog, loss):
    caplog.set_level("INFO")
    with RedisServer(tmp_path / "redis") as server:
        async with archiving(archived_rules("{}"), server.url, f"sqlite:///{tmp_path}/archive.sqlite") as engine:
            await engine.score(payment(None, 1, id="twice"))
            await settled(engine)
            harm = losing([server], loss)
            server.admin("DEL", engine._state.keys.record(id_digest(None, "twice")))
            later = await engine.score(payment(None, 2, id="twice", card_id="another"))
            await mended(engine, caplog, harm)
            again = await engine.score(payment(None, 2, id="twice", card_id="another"))
    assert again.duplicate
    assert again.timestamp == later.timestamp


async def test_lists_come_back_without_undoing_what_was_changed_meanwhile(tmp_path, caplog):
    caplog.set_level("INFO")
    with RedisServer(tmp_path / "redis") as server:
        async with archiving(LISTS, server.url, f"sqlite:///{tmp_path}/archive.sqlite") as engine:
            await engine.lists.put_many("frozen", ["for good", "freed", "kept"])
            await settled(engine)
            server.admin("FLUSHALL")
            await engine.lists.delete("frozen", "freed")
            await engine.lists.put("frozen", "new")
            await engine.score(payment(None, 13, card_id="for good"))
            await until(lambda: "has been rebuilt" in caplog.text)
            entries = (await engine.lists.sorted_page("frozen")).entries
    assert [(each.entry, each.expires) for each in entries] == [("for good", None), ("kept", None), ("new", None)]


async def test_features_are_warming_until_the_rebuild_has_reached_back_over_their_windows(redis_url):
    features = "{minute: {agg: count, by: card_id, window: 1m}, day: {agg: count, by: card_id, window: 1d}}"
    warm_up = (
        "[{id: short, when: minute > 0, mode: warm-up, score: 1}, {id: long, when: day > 0, mode: warm-up, score: 1}]"
    )
    async with running(rules(features, warm_up), redis_url) as engine:
        await engine.declare_whole(0)
        journal = engine._state.journal
        await journal.attend(has_archive=True)
        await journal.update({}, {"rebuild": "{}", "whole_from": now_ms() - HOUR})
        await until(lambda: engine.rebuilding)
        answer = await engine.score(payment())
        assert ([hit.id for hit in answer.rules], [hit.id for hit in answer.shadow]) == (["short"], ["long"])
        assert (answer.warnings, list(engine.warming())) == (["rebuilding"], ["day"])


def test_list_changes_that_are_journalled_out_of_order_are_applied_in_redis_order(database):
    entry = Entry("card", 1, None, None, None)
    added, deleted = (
        ListNote(1, None, "frozen", "card", None, entry, 10, 7),
        ListNote(1, None, "frozen", "card", entry, None, 11, 7),
    )
    with closing(Database(database, writer=True)) as opened:
        opened.prepare("default")
        with opened.writing() as connection:
            lists.apply(connection, [deleted])
            lists.apply(connection, [added])
            assert [note.after for note in lists.page(connection, b"", 10).values()] == [None]


async def test_many_list_entries_take_few_statements(redis_url, database):
    statements = []

    def count(*_):
        statements.append(1)

    async with archiving(LISTS, redis_url, database) as engine:
        await settled(engine)
        sa.event.listen(sa.Engine, "before_cursor_execute", count)
        try:
            await engine.lists.put_many("frozen", [f"card {at}" for at in range(3000)])
            await settled(engine)
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", count)
    assert len(rows_of(database, schema.list_entries)) == 3000 and len(statements) < 1000


async def test_a_mark_is_deleted_once_nothing_could_bring_its_value_back(redis_url, database):
    async with archiving(LISTS, redis_url, database) as engine:
        await engine.score(payment())
        await engine.erase("card_id", "c")
    left = []
    with closing(Database(database, writer=True)) as opened:
        for days in (400, 402):
            with opened.writing() as connection:
                marks.expire(connection, now_ms() + days * DAY)
            left.append([len(rows_of(database, table)) for table in (schema.marks, schema.forgotten)])
    assert left == [[1, 1], [0, 0]]


def is_led_by(primary, node):
    """Whether the node knows that this is the primary of the first slots."""
    return any(row[0] == 0 and row[2][1] == primary.port for row in node.admin("CLUSTER", "SLOTS"))


@pytest.mark.slow
async def test_a_failover_that_loses_only_what_the_follower_has_yet_to_copy_is_mended(tmp_path, caplog):
    caplog.set_level("INFO")
    ruleset = archived_rules("{n: {agg: count, by: card_id, window: 1h}}")
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    name = namespace()
    with RedisCluster(tmp_path / "cluster", replica=True) as cluster:
        primary, *_, replica = cluster.nodes
        entities = {card: Keys(name).entity_of("card_id", card) for card in map(str, range(100))}
        card = next(card for card, key in entities.items() if cluster.owner(slot_of(key)) is primary)
        async with archiving(ruleset, cluster.url, database, name) as engine:
            await engine.score(payment(card_id="other"))
        async with reading(ruleset, cluster.url, database, name) as engine:
            await engine.score(payment(card_id=card))
        primary.admin("DEL", entities[card])  # The replica is left without this one write.
        replica.admin("CLUSTER", "FAILOVER")
        await until(lambda: all(is_led_by(replica, node) for node in cluster.nodes))
        async with archiving(ruleset, cluster.url, database, name) as engine:
            await until(lambda: "has been rebuilt" in caplog.text)
            assert (await engine.score(payment(card_id=card))).features["n"] == 2
