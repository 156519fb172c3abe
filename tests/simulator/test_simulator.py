import csv
import ipaddress
import json
import subprocess
import sys
from collections import Counter
from datetime import datetime
from itertools import islice

import pytest

from velocheck.simulator import ATTACKS, Simulator, traffic
from velocheck_loadtest.simulator.options import START_MS, history


def take(count, **settings):
    return list(islice(Simulator(**settings).stream(START_MS), count))


def transactions(items):
    return [item for item in items if item.kind == "transaction"]


@pytest.fixture(scope="module")
def quarter():
    return list(history(days=90, per_day=300, seed=1, attack_share=0.05, required_only=False))


def test_a_seed_fixes_the_traffic():
    assert take(500, seed=1) == take(500, seed=1)
    assert take(500, seed=1) != take(500, seed=2)


def test_items_are_json_in_time_order(quarter):
    times = [item.at_ms for item in quarter]
    assert times == sorted(times)
    for item in quarter[:3000]:
        assert json.loads(json.dumps(item.body)) == item.body
        if item.kind != "feedback":
            assert round(datetime.fromisoformat(item.body["timestamp"]).timestamp() * 1000) == item.at_ms


def test_ids_are_unique_within_a_run_and_across_prefixes():
    items = take(2000, prefix="a-") + take(2000, prefix="b-")
    ids = [item.body["id"] for item in items if item.kind != "feedback"]
    assert len(set(ids)) == len(ids)


def test_feedback_follows_the_transaction_that_it_carries(quarter):
    sent, facts = {}, set()
    for item in quarter:
        if item.kind == "transaction":
            sent[item.body["id"]] = item
        elif item.kind == "feedback":
            original = sent[item.body["id"]]
            assert item.body["transaction"] == original.body
            assert "fraud" not in item.body or original.attack
            facts |= item.body.keys() - {"id", "transaction"}
    assert facts == {"status", "fraud"}


@pytest.mark.parametrize("rate", [0.01, 1000])
def test_the_rate_holds_with_attacks_in_it(rate):
    sent = transactions(take(10_000, rate=rate, attack_share=0.2))
    assert len(sent) / (sent[-1].at_ms - START_MS) * 1000 == pytest.approx(rate, rel=0.05)


def test_every_attack_occurs_at_the_share_asked_for(quarter):
    kinds = Counter(item.attack for item in transactions(quarter))
    assert kinds.keys() - {None} == ATTACKS.keys()
    assert 1 - kinds[None] / kinds.total() == pytest.approx(0.05, rel=0.1)


def test_no_attack_share_means_no_fraud():
    assert {item.attack for item in take(3000, attack_share=0)} == {None}


def test_ordinary_traffic_is_varied(quarter):
    bodies = [item.body for item in transactions(quarter) if not item.attack]
    merchants = Counter(body["merchant_id"] for body in bodies)
    assert len(merchants) > 300
    assert sum(count for _, count in merchants.most_common(3)) > 0.15 * len(bodies)
    assert len({body["currency"] for body in bodies}) > 5
    assert any(body["amount"] < 0 for body in bodies)
    assert 0.005 < sum(body["country"] != body["card_country"] for body in bodies) / len(bodies) < 0.05


def test_a_high_rate_does_not_make_ordinary_cards_busy():
    cards = Counter(item.body["card_id"] for item in transactions(take(20_000, rate=1000)) if not item.attack)
    assert max(cards.values()) <= 4


def test_no_address_is_a_real_one(quarter):
    reserved = [ipaddress.ip_network(text) for text in ("192.0.2.0/24", "198.18.0.0/15", "2001:db8::/32")]
    for text in {item.body["ip"] for item in transactions(quarter + take(2000, rate=100_000))}:
        address = ipaddress.ip_address(text)
        assert any(address in network for network in reserved), text


def test_optional_fields_can_be_left_out():
    shapes = {frozenset(item.body) for item in transactions(take(2000, optional_fields=False))}
    assert shapes == {frozenset({"id", "timestamp", "card_id", "merchant_id", "amount"})}


def test_planned_steps_are_bounded(monkeypatch):
    monkeypatch.setattr(traffic, "PENDING_CAP", 50)
    run = traffic._Run(Simulator(rate=0.1, attack_share=0.05))
    assert max(len(run._pending) for _ in islice(run.items(START_MS), 20_000)) < 150


@pytest.mark.parametrize("setting", [{"rate": 0}, {"cards": 0}, {"merchants": -1}, {"attack_share": 2}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting)).replace("_", " ")):
        Simulator(**setting)


def test_one_card_at_one_merchant_works():
    assert len(take(2000, cards=1, merchants=1, attack_share=0.5)) == 2000


def test_the_csv_has_a_row_for_each_transaction_with_its_outcome():
    command = [sys.executable, "-m", "velocheck_loadtest.simulator", "--days", "2"]
    rows = list(csv.DictReader(subprocess.check_output(command, text=True).splitlines()))
    items = list(history(days=2, per_day=1000, seed=0, attack_share=0.01, required_only=False))
    assert [(row["id"], row["fraud"]) for row in rows] == [
        (item.body["id"], "1" if item.attack else "0") for item in transactions(items)
    ]
    declined = {item.body["id"] for item in items if item.body.get("status") == "declined"}
    assert {row["id"] for row in rows if row["status"] == "declined"} == declined != set()
