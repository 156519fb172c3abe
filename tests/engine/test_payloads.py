"""Fields by path, addresses and lists."""

from decimal import Decimal

import pytest

from support.engines import START, rules, running
from velocheck.errors import Problem

FIELDS = """
fields:
  id: {path: data.ref}
  timestamp: {path: data.created}
  card_id: {path: data.card.fingerprint}
  merchant_id: {path: accounts.1.id}
  amount_minor: {path: amount}
  ip: {type: ip, path: [data, shopper.ip]}
  items: {type: list, path: order.lines, fields: {n: {type: number, path: quantity.value}, due: time}}
events:
  login: {id: {path: ref}, card_id: {type: string, path: user.card}}
"""
FEATURES = """
  spent: {agg: sum, of: amount, by: card_id, window: 1h}
  frauds: {agg: sum, of: sum(i.n for i in items), by: card_id, where: fraud, window: 1h}
  logins: {agg: count, from: login, by: card_id, window: 1h}
  address: ip
"""
RULESET = rules(FEATURES, more=FIELDS, decimals="{isk: 2}")


def charge(ref="a", ip="::ffff:192.0.2.7", **changes):
    data = {"ref": ref, "created": START // 1000, "card": {"fingerprint": "c"}, "shopper.ip": ip}
    lines = [{"quantity": {"value": "2.50"}, "due": START}, {}]
    body = {"id": "ignored", "data": data, "accounts": [{}, {"id": "m"}], "order": {"lines": lines}}
    return body | {"amount": 2599, "currency": "eur"} | changes


async def test_a_payload_is_scored_remembered_and_reported_on(any_redis_url):
    async with running(RULESET, any_redis_url) as engine:
        await engine.record("login", {"ref": "l", "timestamp": START, "user": {"card": "c"}})
        answer = await engine.score(charge())
        assert answer.features == {"spent": Decimal("25.99"), "frauds": 0, "logins": 1, "address": "192.0.2.7"}
        assert (await engine.score(charge(ip="192.0.2.7"))).duplicate
        stored = (await engine.decisions.get("a")).transaction
        assert stored["items"] == [{"n": Decimal("2.5"), "due": answer.timestamp}, {}]
        assert (await engine.feedback({"id": "a", "fraud": True, "transaction": charge()})).remembered
        assert not (await engine.feedback({"id": "b", "fraud": True, "transaction": charge("b")})).remembered
        assert (await engine.score(charge("c"))).features["frauds"] == 5
        await engine.drain()
        assert len((await engine.decisions.search(field="ip", value="::FFFF:192.0.2.7")).decisions) == 2


@pytest.mark.parametrize(
    ("changes", "field", "cause"),
    [
        ({"data": {"ref": "a"}}, "data.card.fingerprint", "is required"),
        ({"accounts": "none"}, "accounts.1.id", "is required"),
        ({"amount": None}, "amount", "is required"),
        ({"amount": "25.99"}, "amount", "whole number"),
        ({"currency": "xau"}, "currency", "XAU has no minor unit"),
        ({"order": {"lines": {}}}, "order.lines", "expected a list"),
        ({"order": {"lines": [{}] * 251}}, "order.lines", "limit of 250"),
        ({"order": {"lines": [{}, 7]}}, "order.lines.1", "expected an object"),
        ({"order": {"lines": [{"quantity": {"value": "two"}}]}}, "order.lines.0.quantity.value", "finite number"),
    ],
)
async def test_an_error_names_the_path(redis_url, changes, field, cause):
    async with running(RULESET, redis_url) as engine:
        with pytest.raises(Problem, match=f"^{field}: .*{cause}") as caught:
            await engine.score(charge(**changes))
    assert (caught.value.status, caught.value.field) == (422, field)


async def test_text_that_is_no_address_is_null_with_a_warning_that_a_retry_gets_too(redis_url):
    async with running(RULESET, redis_url) as engine:
        for _ in range(2):
            answer = await engine.score(charge(ip="unknown" * 500))
            assert (answer.features["address"], answer.warnings) == (None, ["ip is not an IP address"])
        assert (await engine.score(charge("b", ip=""))).warnings == []


async def test_a_retry_is_recognised_by_the_paths_of_the_rules_that_took_it(redis_url):
    async with running(RULESET, redis_url) as engine:
        await engine.score(charge())
        await engine.activate(rules(FEATURES, more=FIELDS.replace("accounts.1.id", "shop")))
        assert (await engine.score(charge())).duplicate


@pytest.mark.parametrize(
    ("currency", "major"), [("BGN", "25.99"), ("itl", "2599"), ("840", "25.99"), (48, "2.599"), ("352", "25.99")]
)
async def test_withdrawn_numeric_and_overridden_currencies_have_their_minor_units(redis_url, currency, major):
    async with running(RULESET, redis_url) as engine:
        assert (await engine.score(charge(currency=currency))).features["spent"] == Decimal(major)
