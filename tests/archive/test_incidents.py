"""Incidents in the running service. The scan's own judgement is tested in tests/incidents."""

import asyncio
import random
import zlib
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest

from support.archives import all_pages, archived_rules, archiving, everything_in, reading, rows_of
from support.engines import DAY, HOUR, MINUTE, namespace
from support.outages import until
from support.receiver import receiving
from support.service import Service, eventually, fresh, velocheck
from velocheck.archive import retention, schema
from velocheck.archive.database import Database
from velocheck.follower import feeding
from velocheck.follower.follower import Follower
from velocheck.incidents import scan
from velocheck.server.archiving import following
from velocheck.times import now_ms
from velocheck.webhook import Endpoint
from velocheck_rules import format_time
from velocheck_state import Keys, State

FEATURES = "{n: {agg: count, by: card_id, window: 1h}}"
RULES = "[{id: huge, when: amount > 1000, action: block}]"
FIELDS = "fields: {device: string}"
RULESET = archived_rules(FEATURES, RULES, FIELDS)
WHEN = 'device == "thiefs-device"'


def ordinary(count, seed=0):
    rng = random.Random(seed)
    cards = (rng.randrange(150) for _ in range(count))
    return [paid(f"c{card}", f"d{card}", rng) for card in cards]


def attack(count, seed=0):
    rng = random.Random(seed)
    return [paid(f"stolen-{seed}-{n}", "thiefs-device", rng) for n in range(count)]


def paid(card, device, rng):
    merchant = f"m{rng.randrange(20)}"
    return {"id": fresh(), "card_id": card, "device": device, "merchant_id": merchant, "amount": rng.randrange(5, 200)}


def declines(bodies):
    return [{"id": body["id"], "status": "declined"} for body in bodies]


@asynccontextmanager
async def replaying(redis_url, database, began_ms, webhook=None, past_batches=4):
    """`engine.send` archives payments, and then their declines, at the next moment of a simulated clock."""
    name = namespace()
    time = SimpleNamespace(ms=began_ms)
    async with reading(RULESET, redis_url, database, name) as engine:
        state = State(engine.link, Keys(name))
        followers = []

        async def restart():
            followers.append(Follower(database, state, RULESET, past=lambda: time.ms, webhook=webhook))
            await followers[-1].prepare()

        async def step(pause_ms):
            await engine.drain()
            while await followers[-1].step() == 0:
                pass
            time.ms += pause_ms

        async def send(bodies, declined=(), pause_ms=10_000):
            await engine.score_many(bodies)
            await step(1000)
            await asyncio.gather(*map(engine.feedback, declines(declined)))
            await step(pause_ms)

        async def stepping(awaitable):
            task = asyncio.ensure_future(awaitable)
            while not task.done():
                await step(0)
                await asyncio.sleep(0.01)
            return task.result()

        engine.send = send
        engine.restart = restart
        engine.stepping = stepping
        try:
            await restart()
            for seed in range(past_batches):
                bodies = ordinary(150, seed)
                await send(bodies, bodies[::25], 5 * MINUTE)
            yield engine
        finally:
            for follower in followers:
                follower.close()


async def send_waves(engine, between=None):
    sent = []
    for wave in range(3):
        bad = attack(30, wave)
        await engine.send([*ordinary(20, wave), *bad], bad)
        sent += bad
        if between:
            await between()
    await engine.send([])
    return sent


def long_ago_ms():
    return (now_ms() // HOUR - 6) * HOUR


async def test_restarts_change_no_incident_and_repeat_no_alert(redis_url, database, tmp_path, monkeypatch):
    began_ms = long_ago_ms()
    unheard = Endpoint("http://127.0.0.1/")  # A follower that is only stepped posts nothing.
    found = []
    for url, restarts in ((f"sqlite:///{tmp_path}/steady.sqlite", False), (database, True)):
        monkeypatch.setattr(feeding, "_STEP", 70 if restarts else 4000)
        async with replaying(redis_url, url, began_ms, unheard) as engine:
            sent = await send_waves(engine, engine.restart if restarts else None)
            (incident,) = (await engine.incidents.page("open")).incidents
            assert (incident.kind, incident.when, incident.payments) == ("attack", WHEN, 90)
            own = await all_pages(engine.incidents.payments, incident_id=incident.id, limit=40)
            assert [each.id for each in own] == [body["id"] for body in reversed(sent)]
            await engine.send([], pause_ms=3 * HOUR)
            await engine.send([])
            found += (await engine.incidents.page("closed")).incidents
            assert len(rows_of(url, schema.alerts)) == 1
    assert found[0] == found[1]


async def test_an_erasure_leaves_the_value_nowhere(redis_url, database):
    async with replaying(redis_url, database, long_ago_ms(), Endpoint("http://127.0.0.1/")) as engine:
        await send_waves(engine)
        (incident,) = (await engine.incidents.page()).incidents
        await engine.stepping(engine.incidents.dismiss(incident.id, "It is thiefs-device again", "desk"))
        assert (await engine.stepping(engine.erase("card_id", "thiefs-device"))).finished
        assert (await engine.incidents.get(incident.id)).when == WHEN
        await engine.stepping(engine.incidents.dismiss(incident.id, "It is thiefs-device, still", "desk"))
        assert (await engine.stepping(engine.erase("device", "thiefs-device"))).finished
        for _ in range(2):
            (left,) = (await engine.incidents.page()).incidents
            assert (left.id, left.segment, left.when, left.note, left.by) == (incident.id, (), None, None, "desk")
            assert "thiefs" not in everything_in(database)
            assert b"thiefs" not in zlib.decompress(rows_of(database, schema.scans)[0].checkpoint)
            await engine.send(ordinary(20))
            await engine.restart()
        assert left.closed


async def test_an_incident_goes_with_its_payments(redis_url, database):
    async with replaying(redis_url, database, long_ago_ms() - 20 * DAY) as engine:
        await send_waves(engine)
        await engine.send([], pause_ms=20 * DAY)
        await engine.send(ordinary(1))
    with closing(Database(database, writer=True)) as opened:
        for keep_ms, left in ((30 * DAY, (1, 90)), (10 * DAY, (0, 0))):
            with opened.writing() as connection:
                while retention._remove_old(connection, keep_ms, now_ms()):
                    pass
            assert tuple(len(rows_of(database, each)) for each in (schema.incidents, schema.incident_payments)) == left


@pytest.mark.slow
async def test_an_archive_from_before_the_scan_shows_its_incidents_and_alerts_nobody(redis_url, tmp_path):
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    async with replaying(redis_url, database, long_ago_ms(), Endpoint("http://127.0.0.1/")) as engine:
        await send_waves(engine)
        with closing(Database(database, writer=True)) as opened, opened.writing() as connection:
            for table in (schema.scans, schema.incidents, schema.alerts):
                connection.execute(table.delete())
            connection.execute(schema.state.delete().where(schema.state.c.name.startswith("scan")))
        await engine.send([])
        assert [each.when for each in (await engine.incidents.page()).incidents] == [WHEN]
    assert not rows_of(database, schema.alerts)


@pytest.mark.slow
async def test_imported_history_is_the_past_and_opens_nothing(redis_url, tmp_path):
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    history = [*ordinary(600), *(body | {"device": "old-thief"} for body in attack(60, 9))]
    lines = ["id,card_id,device,merchant_id,amount,timestamp,status"]
    for at, body in enumerate(history):
        status = "declined" if body["device"] == "old-thief" else "approved"
        lines.append(",".join([*map(str, body.values()), format_time(now_ms() - DAY + at * 1000), status]))
    (tmp_path / "in.csv").write_text("\n".join(lines))
    (tmp_path / "rules.yaml").write_text(RULESET.sources["rules.yaml"])
    async with replaying(redis_url, database, now_ms(), past_batches=0) as engine:
        await engine.send([])
        flags = ["--rules", "rules.yaml", "--redis", redis_url, "--archive", database, "--namespace", engine.namespace]
        done = await engine.stepping(asyncio.to_thread(velocheck, "backfill", "in.csv", *flags, cwd=tmp_path))
        assert done.returncode == 0, done.stderr
        await engine.send([], pause_ms=10 * MINUTE)
        await engine.send([])
        assert (await engine.incidents.page()).incidents == []
        await send_waves(engine)
        assert [(each.when, each.payments) for each in (await engine.incidents.page()).incidents] == [(WHEN, 90)]


@pytest.mark.slow
async def test_one_of_several_servers_scans_and_another_takes_over(redis_url, database, monkeypatch):
    monkeypatch.setattr(scan, "TICK_MS", 500)
    name = namespace()
    with receiving() as receiver:
        webhook = Endpoint(receiver.url)
        async with reading(RULESET, redis_url, database, name) as engine:

            async def strike(seed):
                bad = attack(40, seed)
                await engine.score_many(bad)
                await asyncio.gather(*map(engine.feedback, declines(bad)))
                total = 40 * (seed + 1)
                while [each.payments for each in (await engine.incidents.page()).incidents] != [total]:
                    await asyncio.sleep(0.1)

            async with following(database, redis_url, name, RULESET, webhook=webhook):
                await until(lambda: rows_of(database, schema.scans))
                async with following(database, redis_url, name, RULESET, webhook=webhook):
                    await engine.score_many(ordinary(600))
                    await strike(0)
                    await until(lambda: receiver.posts and not rows_of(database, schema.alerts))
            async with (
                following(database, redis_url, name, RULESET, webhook=webhook),
                following(database, redis_url, name, RULESET, webhook=webhook),
            ):
                await strike(1)
    assert [post.json["data"]["when"] for post in receiver.posts] == [WHEN]


@pytest.mark.slow
async def test_a_checkpoint_that_cannot_be_read_is_given_up(redis_url, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("velocheck.follower.watching._PAUSE_S", 0)
    database = f"sqlite:///{tmp_path}/archive.sqlite"
    async with replaying(redis_url, database, now_ms() - HOUR) as engine:
        await send_waves(engine)
    with closing(Database(database, writer=True)) as opened, opened.writing() as connection:
        connection.execute(schema.scans.update().values(checkpoint=b"junk"))
    async with archiving(RULESET, redis_url, database, engine.namespace):
        await until(lambda: rows_of(database, schema.incidents)[0].closed_ms)
    assert "starts afresh" in caplog.text


@pytest.mark.slow
def test_a_server_posts_an_attack_with_its_link_and_an_analyst_dismisses_it():
    rules = f"settings: {{deadline: 10s, keep_archive: 400d}}\n{FIELDS}\nrules: {RULES}"
    with receiving() as receiver, Service(rules, env={"VELOCHECK_WEBHOOK_URL": receiver.url}) as service:
        bad = attack(60)
        service.post("/v1/score/batch", {"transactions": ordinary(600) + bad})
        service.post("/v1/feedback/batch", {"reports": declines(bad)})
        (post,) = eventually(lambda: receiver.posts)
        path = f"/v1/incidents/{post.json['data']['id']}"
        link = f"{service.url}/#{path.removeprefix('/v1')}"
        assert (post.json["event"], post.json["data"]["url"]) == ("incident.opened", link)
        assert post.json["text"].endswith(f"Drafted rule: `{WHEN}`. {link}")
        eventually(lambda: 'velocheck_incidents_open{kind="attack"} 1' in service.http.get("/metrics").text)
        assert service.get(f"{path}/payments", limit=1)["decisions"][0]["id"] == bad[-1]["id"]

        for body in ({}, {"note": " "}, {"note": 5}, {"note": "x" * 1001}, {"note": "ours", "state": "closed"}):
            assert service.http.post(f"{path}/dismissal", json=body).status_code == 422
        assert service.http.post("/v1/incidents/other/dismissal", json={"note": "ours"}).status_code == 404
        for _ in range(2):
            dismissed = service.post(f"{path}/dismissal", {"note": "our own test"})
        assert (dismissed["state"], dismissed["note"]) == ("dismissed", "our own test")
        assert service.get("/v1/incidents") == {"incidents": [service.get(path)], "cursor": None}
        assert service.get("/v1/incidents", state="open")["incidents"] == []
        (entry,) = service.get("/v1/audit", what="dismissal")["entries"]
        assert entry["subject"] == {"incident": dismissed["id"], "note": "our own test"}
        eventually(lambda: 'velocheck_incidents_open{kind="attack"} 0' in service.http.get("/metrics").text)


@pytest.mark.parametrize(
    ("public", "console"), [("", "http://own:8000"), ("https://example.org/fraud/", "https://example.org/fraud")]
)
def test_the_public_url_comes_before_the_servers_own(monkeypatch, public, console):
    monkeypatch.setenv("VELOCHECK_WEBHOOK_URL", "http://127.0.0.1/")
    monkeypatch.setenv("VELOCHECK_PUBLIC_URL", public)
    assert Endpoint.from_environment("http://own:8000").console == console
