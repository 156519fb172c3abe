"""With an archive, a file's rows go on record, and are then like any payment."""

import asyncio
import json
from contextlib import closing

import pytest

from support.archives import archived_rules, archiving, everything_in, forget, reading, rebuilt, rows_of, settled
from support.engines import DAY, keys_of, namespace, payment
from support.service import velocheck
from velocheck.archive import retention, schema
from velocheck.archive.database import Database
from velocheck.errors import Problem
from velocheck.explain.explanation import explain
from velocheck.follower import by_hand
from velocheck.rebuild.labelling import Labelled
from velocheck.records.terms import term
from velocheck.times import now_ms
from velocheck_rules import format_time

RULESET = archived_rules(
    """
  n: {agg: count, by: card_id, window: 90d}
  latest: {agg: last, of: amount, by: card_id, window: 90d, include_current: false}
  frauds: {agg: count, by: card_id, where: fraud, window: 90d}
  stopped: {agg: count, by: card_id, where: decision == "block", window: 90d}
  declined: {agg: count, by: card_id, where: status == "declined", window: 90d}
  logins: {agg: count, from: login, by: card_id, window: 90d}
""",
    """
  - {id: large, when: amount > 1000, action: review}
  - {id: freeze, stage: feedback, when: fraud, add_to: {list: frozen, value: card_id, for: 30d}}
""",
    "lists: {frozen: {managed: true}}\nfields: {email: string}\nevents: {login: {card_id: string}}",
    keep_archive="100d",
)
NOW = now_ms()
HEAD = "id,timestamp,card_id,merchant_id,amount,decision,status,email\n"


def ago(days):
    return format_time(NOW - int(days * DAY))


HISTORY = f"""{HEAD}a,{ago(95)},c,m,1,allow,approved,
b,{ago(50)},c,m,2,Block,declined,ann@example.org
c,{ago(40)},c,m,3,review,,
d,{ago(40)},c,m,4,,,
e,{ago(60)},other,m,5,allow,,bob@example.org
ancient,{ago(101)},c,m,6,allow,,
"""


class Site:
    def __init__(self, engine, redis_url, database, folder):
        self.engine = engine
        self.folder = folder
        self._flags = ["--archive", database, "--namespace", engine.namespace]
        self._redis_url = redis_url
        (folder / "rules.yaml").write_text(RULESET.sources["rules.yaml"])

    async def run(self, *arguments, status=0):
        done = await asyncio.to_thread(velocheck, *arguments, *self._flags, cwd=self.folder)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    async def backfill(self, text, *flags, labels=None, status=0):
        (self.folder / "in.csv").write_text(text)
        if labels:
            (self.folder / "labels.csv").write_text(labels)
            flags = (*flags, "--labels", "labels.csv")
        return await self.run(
            "backfill", "in.csv", "--rules", "rules.yaml", "--redis", self._redis_url, *flags, status=status
        )

    async def give(self, *bodies, event_type=None, **facts):
        """Gives how many were archived."""
        filling = self.engine.backfill(event_type)
        await filling.give([(body, facts) for body in bodies])
        await settled(self.engine)
        return filling.importer.count

    async def found(self, **filters):
        await settled(self.engine)
        return {each.id: each for each in (await self.engine.decisions.search(**filters)).decisions}


@pytest.fixture
async def site(redis_url, database, tmp_path):
    async with archiving(RULESET, redis_url, database) as engine:
        yield Site(engine, redis_url, database, tmp_path)


def paid(days, **fields):
    return payment(None, **fields) | {"timestamp": ago(days)}


async def seen(engine, **fields):
    return (await engine.score(payment(None, **fields))).features


async def test_history_is_searched_labelled_replayed_exported_and_rebuilt(site, redis_url, database):
    engine = site.engine
    history = f"{HISTORY}now,{format_time(now_ms() - 1000)},today,m,7,allow,,\n"
    labels = f"id,reported_at\na,{ago(45)}\ne,{ago(10)}\nnobody,{ago(10)}\n"
    said = await site.backfill(history, labels=labels)
    assert "Rows archived: 6." in said and "so not archived: 1" in said
    assert "matched a payment: 2; rows that matched no payment: 1, such as 'nobody'" in said
    assert "frauds has a full window" not in said and "logins has a full window" in said
    found = await site.found(card_id="c")
    decisions = {name: (each.decision, each.facts["decision"], each.label) for name, each in found.items()}
    assert decisions == {
        "a": ("allow", "allow", "fraud"),
        "b": ("block", "block", None),
        "c": ("review", "review", None),
        "d": ("pending", "pending", None),
    }
    assert all(each.imported and not each.features for each in found.values())
    assert await engine.reviews.count() == 0 and not await engine.decisions.sample()
    assert "The old system answered block" in (await explain(engine, "b")).summary
    # The freeze of the other card has run out.
    assert [each.entry for each in (await engine.lists.page("frozen")).entries] == ["other"]

    await engine.lists.delete("frozen", "other")
    await engine.feedback({"id": "b", "fraud": True})
    await settled(engine)
    before = [row for row in rows_of(database) if row.kind != schema.Kind.CHANGE]
    assert "Rows added: 0. Already counted or not needed: 7.\nRows archived: 0." in await site.backfill(
        history, labels=labels
    )
    assert [row for row in rows_of(database) if row.kind != schema.Kind.CHANGE] == before
    with pytest.raises(Problem):
        await engine.lists.get("frozen", "other")

    report, _ = json.JSONDecoder().raw_decode(
        await site.run("backtest", "--rules", "rules.yaml", "--out", "replay.jsonl", "--json")
    )
    assert {rule["id"]: rule["hits"] for rule in report["rules"]}["freeze"] == 3
    replayed = {row["id"]: row for row in map(json.loads, (site.folder / "replay.jsonl").read_text().splitlines())}
    assert [(replayed[name]["frauds"], replayed[name]["declined"]) for name in "bc"] == [(0, 0), (1, 1)]
    await site.run("export", "out.jsonl")
    exported = map(json.loads, (site.folder / "out.jsonl").read_text().splitlines())
    assert [(row["id"], row["imported"]) for row in exported] == [(name, True) for name in (*"aebcd", "now")]

    expected = {"n": 4, "latest": 4, "frauds": 1, "stopped": 1, "declined": 1, "logins": 0}
    async with reading(RULESET, redis_url, database, namespace()) as fresh:
        await rebuilt(fresh, database, redis_url)
        assert not [key for key in await keys_of(fresh) if b":d:" in key and b"reports" not in key]
        assert await seen(fresh) == expected
    assert await seen(engine) == expected


async def test_a_rebuild_ends_the_warm_up_that_a_file_had_ended(site, redis_url, database):
    filling = site.engine.backfill()
    await filling.give([(paid(95), {}), (paid(0.001), {})])
    await filling.finish(NOW - 95 * DAY, now_ms())
    assert "n" not in site.engine.warming()
    await settled(site.engine)
    filled = await by_hand.backfill(database, redis_url, namespace(), RULESET)
    assert "n" not in filled.warming and "logins" in filled.warming


async def test_what_the_service_scored_is_not_archived_again_under_any_id(site):
    live = await site.engine.score(payment(None, 5, id="live"))
    await forget(site.engine, "live")
    row = payment(None, 5) | {"timestamp": live.timestamp}
    assert await site.give(row | {"id": "live"}, row | {"id": "renamed"}, row | {"id": "missed", "amount": 6}) == 1
    assert {name: each.imported for name, each in (await site.found()).items()} == {"live": False, "missed": True}


async def test_a_payment_that_is_scored_after_its_import_takes_its_place(site):
    body = paid(0.001, id="p", amount=5000)
    await site.give(body, status="declined")
    answer = await site.engine.score(body)
    assert (answer.decision, answer.features["n"]) == ("review", 1)
    await settled(site.engine)
    (found,) = (await site.engine.decisions.search()).decisions
    assert (found.imported, found.facts["status"], await site.engine.reviews.count()) == (False, "declined", 1)
    old = paid(3, id="old")
    await site.give(old)
    assert (await site.engine.score(old)).decision == "allow"


async def test_erasures_before_and_after_an_import_hold(site, database):
    engine = site.engine
    await engine.erase("email", "ann@example.org")
    await engine.erase("card_id", "early-card")
    rows = [paid(9, id="1", email="ann@example.org"), paid(8, id="2", card_id="early-card")]
    rows += [paid(7, id="3", card_id="late-card"), paid(6, id="4", email="bob@example.org")]
    await site.give(*rows)
    assert "ann@" not in everything_in(database) and "early-card" not in everything_in(database)
    assert (await engine.erase("card_id", "late-card")).decisions == 1
    await engine.erase("email", "bob@example.org")
    assert await site.give(*rows) == 0
    labelled = [Labelled(row["id"], row, [(None, {"fraud": True})]) for row in rows[1:3]]
    assert await engine.backfill().labeller.apply(labelled) == [1, 1]
    assert list(await site.found()) == ["4", "1"]
    assert not [text for text in ("bob@", "late-card", "early-card") if text in everything_in(database)]
    assert [(await seen(engine, card_id=card))["n"] for card in ("early-card", "late-card", "c")] == [1, 1, 3]


async def test_an_imported_event_is_kept_from_its_own_timestamp(site, database, redis_url):
    await site.engine.score(paid(80, id="late", card_id="scored"))
    await site.give(paid(80, id="old", card_id="gone"), paid(20, id="new"), fraud=True)
    assert await site.give({"id": "l", "card_id": "gone", "timestamp": ago(80)}, event_type="login") == 1
    async with reading(RULESET, redis_url, database, site.engine.namespace, clock=lambda: NOW + 30 * DAY) as later:
        assert [each.id for each in (await later.decisions.search()).decisions] == ["new", "late"]
    with closing(Database(database, writer=True)) as opened, opened.writing() as connection:
        retention._remove_old(connection, 100 * DAY, NOW + 30 * DAY)
    assert list(await site.found()) == ["new", "late"]
    assert "gone" not in everything_in(database)
    assert term("card_id", "gone") not in {row.term for row in rows_of(database, schema.terms)}
    assert list(await site.found(merchant_id="m")) == ["new", "late"]


async def test_an_import_is_no_jump_and_adds_to_none(site):
    await site.give(*[paid(1, amount=n) for n in range(1, 60)], decision="block")
    for _ in range(3):
        await site.engine.score(payment(None))
    await settled(site.engine)
    assert await site.engine.decisions.jumps(DAY, 10) == []


async def test_a_label_finds_a_payment_that_is_not_in_the_file(site):
    await site.engine.score(payment(None, id="remembered"))
    await site.give(paid(5, id="earlier"))
    some = [Labelled(name, None, [(None, {"fraud": True})]) for name in ("remembered", "earlier", "unknown")]
    assert await site.engine.backfill().labeller.apply(some) == [0, 0, 1]
    assert (await seen(site.engine))["frauds"] == 2


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.slow
async def test_a_strange_decision_or_a_future_label_is_refused_before_anything_is_written(site):
    said = await site.backfill(f"{HISTORY}z,{ago(1)},c,m,1,Refused,,\n", status=1)
    assert "in.csv:8" in said and "--value decision:Refused=allow" in said
    assert "is in the future" in await site.backfill(HISTORY, labels=f"id,reported_at\na,{ago(-0.5)}\n", status=1)
    assert await site.found() == {}


async def test_a_row_from_after_the_start_that_the_service_never_saw_is_counted_once(redis_url, database):
    ruleset = archived_rules(
        """
  n: {agg: count, by: card_id, window: 1d}
  block: {agg: sum, of: amount, by: card_id, window: {every: 10, within: 1d}}
  uses: {agg: approx_frequency, of: merchant_id, by: card_id, window: 1d}
"""
    )
    async with archiving(ruleset, redis_url, database) as engine:
        await engine.score(payment(None, 10, id="seen"))
        await settled(engine)
        stamp = format_time(now_ms())
        rows = [payment(amount=10, id="renamed", timestamp=stamp), payment(amount=100, id="unseen", timestamp=stamp)]
        for _ in range(2):
            await engine.backfill().give([(row, {}) for row in rows])
            await settled(engine)
        assert (await engine.score(payment(None, 0))).features == {"n": 3, "block": 110, "uses": 3}


async def test_an_undo_does_not_wait_for_other_workers_spools(site, monkeypatch):
    async def they_may():
        return True

    body = paid(10)
    await site.give(body)
    receipt = await site.engine.feedback({"id": body["id"], "fraud": True})
    monkeypatch.setattr(site.engine.upkeep.workers, "others_may_hold_events", they_may)
    assert (await site.engine.feedback({"id": body["id"], "undo": receipt.report})).facts["fraud"] is False
