"""Each case in which a backtest cannot be sure of the archive's stored values, and so replays in full."""

import asyncio
from contextlib import closing

import pytest

from support.archives import archived_rules, archiving, forget, settled
from support.both_ways import IN_FULL, STORED, both_ways
from support.engines import DAY, HOUR, MINUTE, START, namespace, payment, rules, running
from support.outages import until_caught_up
from support.redis_servers import SURVIVES_A_KILL, RedisServer, eventually
from velocheck.archive import schema
from velocheck.archive.database import Database
from velocheck.backtest.doubts import Arrivals, Doubt
from velocheck.records.codec import Claim, Outcome
from velocheck.records.recorded import Recorded
from velocheck.times import Millis, now_ms
from velocheck_state import Record

N = "n: {agg: count, by: card_id, window: 1h}"
RULES = "[{id: burst, when: n > 2, action: block}]"
MORE = "fields: {ip: string}\nlists: {home: [a], frozen: {managed: true}}\n"
TABLE = "tables: {fx: {file: fx.csv, key: currency, columns: {usd: number}}}"
AT_HOME = "x: {agg: count, by: card_id, where: ip in home, window: 1h}"
USD = "x: {agg: sum, of: 'amount * fx[currency].usd', by: card_id, window: 1h}"
DECLINES = "x: {agg: count, by: card_id, where: status == 'declined', window: 1h}"


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/archive.sqlite"


def having(feature="x: 1", own_rules=RULES, more=MORE, **options):
    return archived_rules(f"\n  {N}\n  {feature}", own_rules, more, **options)


async def pay(engine, first=0, count=4):
    for at in range(first, first + count):
        await engine.score(payment(at * MINUTE, 10 + at, id=f"p{at}", ip="a", currency="EUR"))


async def why(url, ruleset, *period, **options):
    way, _ = await both_ways(url, ruleset, *period, **options)
    assert way.startswith(IN_FULL), way
    return way.removeprefix(IN_FULL)


@pytest.mark.parametrize(
    ("then", "now", "reason"),
    [
        ({}, {"feature": "x: {agg: max, of: amount, by: card_id, window: 1h}"}, "did not have x as it is now"),
        (
            {"feature": "w: amount > 11\n  x: {agg: count, by: card_id, where: w, window: 1h}"},
            {"feature": "w: amount > 12\n  x: {agg: count, by: card_id, where: w, window: 1h}"},
            "did not have x as it is now",
        ),
        ({}, {"reorder": "0s"}, "had another settings.reorder"),
        ({"feature": AT_HOME}, {"feature": AT_HOME, "more": MORE.replace("[a]", "[b]")}, "x reads home, which has"),
        ({"feature": AT_HOME}, {"feature": AT_HOME, "more": MORE.replace("ip: string", "ip: ip")}, "x reads ip, which"),
        ({}, {"more": MORE.replace("ip: string", "ip: ip")}, "ip is not an IP address"),
    ],
)
async def test_rules_that_read_something_else_than_the_service_did(redis_url, url, then, now, reason):
    async with archiving(having(**then), redis_url, url) as engine:
        await pay(engine)
    assert reason in await why(url, having(**now))


async def test_rules_that_refuse_a_payment(redis_url, url):
    async with archiving(having(), redis_url, url) as engine:
        await pay(engine)
        await engine.score(payment(5 * MINUTE))
    assert await why(url, having(required="[card_id, ip]")) == "these rules refuse an archived event's ip"


async def test_a_degraded_payment(tmp_path, url):
    with RedisServer(tmp_path, *SURVIVES_A_KILL) as redis:
        async with archiving(having(), redis.url, url) as engine:
            await pay(engine)
            await settled(engine)
            redis.kill()
            assert (await engine.score(payment(4 * MINUTE))).degraded
            await asyncio.to_thread(redis.start)
            await until_caught_up(engine)
    assert await why(url, having()) == "the payment of 2026-03-02T12:04:00.000Z had a degraded answer"


async def test_imported_rows_that_have_expired(redis_url, url):
    async with archiving(having(), redis_url, url) as engine:
        await imported(engine)
        await pay(engine)
    with closing(Database(url, writer=True)) as database, database.writing() as connection:
        connection.execute(schema.entries.delete().where(schema.entries.c.kind == int(schema.Kind.IMPORTED)))
    assert "may have held other events" in await why(url, having())


@pytest.mark.parametrize(
    ("feature", "report", "reason"),
    [
        ("x: {agg: count, by: card_id, where: decision == 'block', window: 1h}", {}, "x reads what the rules answered"),
        ("x: {agg: count, by: card_id, where: 'fired(\"burst\")', window: 1h}", {}, "x reads what the rules answered"),
        ("x: {agg: approx_distinct, of: ip, by: card_id, window: 1h}", {}, "x depends on more than"),
        ("x: {agg: count, by: card_id, window: {every: 3, within: 1h}}", {}, "x depends on more than"),
        (
            "x: {agg: count, by: card_id, where: not fraud, window: 1h}",
            {"fraud": True},
            "until a report takes them out",
        ),
        ("x: {agg: sum, of: amount, by: card_id, where: fraud, window: 1h}", {"fraud": True}, "reports change x"),
        (DECLINES, {"status": "declined", "reported_at": Millis(START + MINUTE)}, "has a date"),
        (DECLINES, {"id": "p5", "status": "declined", "transaction": payment(5 * MINUTE, 15, id="p5")}, "came before"),
    ],
)
async def test_aggregates_whose_values_are_not_sure(redis_url, url, feature, report, reason):
    async with archiving(having(feature), redis_url, url) as engine:
        await pay(engine)
        await engine.feedback({"id": "p1", "status": "approved"} | report)
        await pay(engine, 4)
    assert reason in await why(url, having(feature, RULES.replace("2", "1")))


async def test_a_table_counts_only_if_an_aggregate_reads_it(redis_url, url, tmp_path):
    (tmp_path / "fx.csv").write_text("currency,usd\nEUR,1.1\n")
    async with archiving(having(USD, more=MORE + TABLE, base=tmp_path), redis_url, url) as engine:
        await pay(engine)
    way, _ = await both_ways(url, having(USD, RULES.replace("2", "1"), MORE + TABLE, base=tmp_path))
    assert way.startswith(STORED)
    (tmp_path / "fx.csv").write_text("currency,usd\nEUR,1.2\n")
    assert "x reads fx, which has changed" in await why(url, having(USD, more=MORE + TABLE, base=tmp_path))
    way, _ = await both_ways(url, having("x: amount * fx[currency].usd", more=MORE + TABLE, base=tmp_path))
    assert way.startswith(STORED)


async def test_a_feature_that_was_added_is_sure_once_it_is_warm(redis_url, url):
    added = having("x: {agg: sum, of: amount, by: ip, window: 1h}")
    async with archiving(having(), redis_url, url) as engine:
        await pay(engine)
        await engine.activate(added)
        await pay(engine, 4)
        await pay(engine, 600)
    assert "did not have x as it is now" in await why(url, added, (START + 4 * MINUTE, None))
    way, _ = await both_ways(url, added, (START + 602 * MINUTE, None))
    assert way.startswith(STORED)


async def test_flags_and_rules_that_need_a_replay(redis_url, url):
    async with archiving(having(), redis_url, url) as engine:
        await pay(engine)
        await engine.feedback({"id": "p1", "fraud": True})
    adding = "[{id: r, when: n > 2, action: block, add_to: {list: frozen, value: card_id}}]"
    on_reports = "[{id: r, stage: feedback, when: fraud, action: review}]"
    assert await why(url, having(), hop_ms=MINUTE) == "--compare-hop asks for that"
    assert await why(url, having(own_rules=adding), (START + MINUTE, None)) == "r may add to a list before --from"
    assert await why(url, having(), against=having(own_rules=on_reports)) == "r runs on reports"


async def late(engine):
    await engine.score(payment(-2 * HOUR, card_id="other"))


async def erased(engine):
    await settled(engine)
    await engine.erase("ip", "a")


async def imported(engine):
    await engine.backfill().give([(payment(now_ms() - START - DAY), {})])


async def reused(engine):
    await forget(engine, "p0")
    await engine.score(payment(4 * MINUTE, id="p0"))


async def lost(engine):
    await settled(engine)
    await engine.link.call("DEL", *await engine.link.call("KEYS", engine.prefix + b"*"))

    async def is_rebuilt():
        return await engine.link.call("KEYS", engine.prefix + b"{*")

    await eventually(is_rebuilt)


@pytest.mark.parametrize(
    ("happening", "reason"),
    [
        (late, "the payment of 2026-03-02T10:00:00.000Z came late"),
        (erased, "an erasure changed the windows"),
        (imported, "an import changed the windows"),
        (reused, "an id was used twice"),
        (lost, "the windows may have held other events than the archive has"),
    ],
)
async def test_what_happened_to_the_service(redis_url, url, happening, reason):
    async with archiving(having(), redis_url, url) as engine:
        await pay(engine)
        await happening(engine)
        await pay(engine, 5)
    assert reason in await why(url, having())


async def test_an_archive_that_was_added_later_is_sure_after_a_window(redis_url, url):
    name = namespace()
    async with running(rules(f"{{{N}}}", RULES, MORE), redis_url, name) as engine:
        await pay(engine)
        await engine.drain()
        await engine.link.call("DEL", *await engine.link.call("KEYS", engine.prefix + b"d:*"))
    later = now_ms() + DAY
    async with archiving(having(), redis_url, url, name, clock=lambda: later) as engine:
        await pay(engine, 4)
        await engine.score(payment(later - START))
    assert "may have held other events" in await why(url, having())
    way, _ = await both_ways(url, having(), (later, None))
    assert way.startswith(STORED)


async def test_an_archive_whose_start_has_expired(redis_url, url):
    async with archiving(having(), redis_url, url) as engine:
        await pay(engine)
    entries = schema.entries
    with closing(Database(url, writer=True)) as database, database.writing() as connection:
        seq = connection.execute(entries.select().where(entries.c.timestamp == START)).one().seq
        connection.execute(entries.delete().where(entries.c.seq <= seq))
    assert "may have held other events" in await why(url, having())


async def test_an_archive_of_a_cluster(shared_redis, url):
    async with archiving(having(), shared_redis("valkey", "cluster").url, url) as engine:
        await pay(engine)
    assert "a cluster" in await why(url, having())


def arriving(arrived_ms, timestamp, outcome=None, **marks):
    claim = Claim("r", ["id", timestamp], **marks)
    return Recorded(1, None, Record(b"", arrived_ms * 1000, b""), claim, outcome or Outcome("allow"))


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (arriving(START + 3 * HOUR, START + MINUTE), "came late"),  # The service's key has expired meanwhile.
        (arriving(START, START, Outcome("allow", given="review")), "had a degraded answer"),
        (arriving(START, START, Outcome("allow", warnings=["rebuilding"])), 'had the warning "rebuilding"'),
        (arriving(START, START, blanked=["ip"]), "an erasure"),
    ],
)
def test_events_whose_records_show_that_their_values_were_partial(event, reason):
    arrivals = Arrivals(HOUR)
    arrivals.check(arriving(START, START))
    with pytest.raises(Doubt, match=reason):
        arrivals.check(event)
