"""An erased value leaves the archive, Redis's records and the keys that were made from it."""

import pytest

from support.archives import archived_rules, archiving, everything_in, forget, rebuilt, settled
from support.engines import keys_of, namespace, payment, running
from support.redis_servers import eventually
from velocheck.answers import to_json
from velocheck.errors import Problem

GONE, KEPT = "Gone@example.org", "kept@example.org"
RULESET = archived_rules(
    """
  n: {agg: count, by: merchant_id, window: 30d}
  by_card: {agg: count, by: card_id, window: 30d}
  pair: {agg: count, by: [merchant_id, email], window: 30d}
  lowered: lower(email)
""",
    '[{id: mail, when: email is not null, action: review, reason: "from {email}", add_to: {list: seen, value: email}}]',
    "fields: {email: string}\nlists: {seen: {managed: true}}\nevents: {login: {email: string}}",
)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr("velocheck.erasure.request._PATIENCE_S", 120)


async def rebuilt_features(redis_url, database, body):
    async with running(RULESET, redis_url) as engine:
        await rebuilt(engine, database, redis_url)
        return (await engine.score(body)).features


@pytest.mark.slow
async def test_a_field_is_blanked_wherever_it_stands_and_the_rest_stays(redis_url, database):
    async with archiving(RULESET, redis_url, database) as engine:
        await engine.score_many([payment(at, id=f"p{at}", email=GONE if at else KEPT) for at in range(450)])
        await engine.record("login", {"id": "l", "email": GONE})
        for each in ("p0", "p1"):
            await engine.feedback({"id": each, "status": "declined", "status_reason": GONE})
        await engine.feedback({"id": "never sent", "fraud": True, "transaction": payment(id="never sent", email=GONE)})
        await engine.lists.delete("seen", GONE, "desk")
        await forget(engine, "p2")
        erasure = await engine.erase("email", GONE, "lead")
        assert not any("archive" in note and "for now" in note for note in erasure.unreachable)
        assert GONE.lower() not in everything_in(database).lower() and KEPT in everything_in(database)

        records = [
            await engine.link.call("GET", key) for key in await keys_of(engine) if b":d:" in key and b"{" not in key
        ]
        assert len(records) == 450
        assert [record for record in records if GONE.lower().encode() in record.lower()] == []
        for each in ("p1", "p2"):
            decision = await engine.decisions.get(each)
            assert (decision.rules[0].reason, decision.features["lowered"]) == ("from [erased]", None)
            assert "email" not in decision.transaction and decision.transaction["card_id"] == "c"
        assert (await engine.decisions.search(field="email", value=GONE)).decisions == []
        assert (await engine.score(payment(3, id="p3", email=GONE))).duplicate
        (entry,) = (await engine.decisions.audit("erasure")).entries
        assert (entry.by, entry.subject) == ("lead", {"field": "email"})
        assert GONE.encode() not in to_json(await engine.decisions.audit(limit=1000))

        probe = payment(500, email=GONE)
        restored = await rebuilt_features(redis_url, database, probe)
        assert (await engine.score(probe)).features == restored
        assert (restored["n"], restored["pair"]) == (451, 1)
        assert (await engine.decisions.get(probe["id"])).transaction["email"] == GONE


async def test_an_erased_card_is_not_found_but_still_counts_for_its_merchant(any_redis_url, database):
    card = "4000-erased"
    async with archiving(RULESET, any_redis_url, database) as engine:
        await engine.score_many([payment(0, id=each, card_id=card, email=KEPT) for each in ("old", "new")])
        await forget(engine, "old")
        await engine.erase("card_id", card)
        for request in (
            engine.decisions.get("old"),
            engine.decisions.get("new"),
            engine.feedback({"id": "old", "fraud": True}),
        ):
            with pytest.raises(Problem) as refusal:
                await request
            assert refusal.value.status == 404
        assert (await engine.decisions.search()).decisions == (await engine.reviews.page()).decisions == []
    assert card not in everything_in(database)
    features = await rebuilt_features(any_redis_url, database, payment(1, card_id=card))
    assert (features["n"], features["by_card"]) == (3, 1)


async def test_an_unfinished_erasure_says_so_until_the_archive_has_finished(redis_url, database, monkeypatch):
    unfinished = "the archive, for now: it has this erasure, and is still working through it"
    async with archiving(RULESET, redis_url, database) as engine:
        await engine.score(payment(id="old", card_id="gone-card"))
        await forget(engine, "old")

        async def unreachable():
            return (await engine.erase("card_id", "gone-card")).unreachable

        with monkeypatch.context() as busy:
            busy.setattr("velocheck.erasure.request._PATIENCE_S", 0.3)
            busy.setattr("velocheck.erasure.archived.ArchivedErasures._next_steps", lambda _: [])
            assert (await eventually(unreachable, Problem))[0] == unfinished
            assert (await engine.decisions.get("old")).id == "old"
        assert unfinished not in await unreachable()
        with pytest.raises(Problem) as refusal:
            await engine.decisions.get("old")
        assert refusal.value.status == 404
    assert "gone-card" not in everything_in(database)


async def test_an_erasure_that_cannot_reach_the_archive_says_so_and_is_finished_later(redis_url, own_postgres):
    database = own_postgres.new_database()
    async with archiving(RULESET, redis_url, database, namespace()) as engine:
        await engine.score(payment(email=GONE))
        await engine.lists.delete("seen", GONE)
        await settled(engine)
        own_postgres.kill()
        with pytest.raises(Problem, match="the archive") as refusal:
            await engine.erase("email", GONE)
        assert refusal.value.status == 503
        own_postgres.start()
    assert GONE.lower() not in everything_in(database).lower()
