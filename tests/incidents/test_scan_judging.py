"""What the scan calls an attack, an outage or honest, and the condition that it drafts."""

from decimal import Decimal
from itertools import count

import pytest

from support.scans import HOUR, MINUTE, RULESET, SECOND, START, Feeder, Traffic, everyday, incidents, rules
from velocheck.incidents import Layout, Payment
from velocheck.times import parse_time

THROWAWAY = {"email": map("{}@Throwaway.example".format, count()).__next__, "new": 1, "declines": 0.85}
DOMAIN = 'email_domain(email) == "throwaway.example"'


@pytest.mark.parametrize("with_status", [True, False])
def test_an_attack_over_many_merchants_from_one_domain_is_one_incident(with_status):
    feeder = Feeder().feed(everyday().add(450, 2 * HOUR, 15 * MINUTE, **THROWAWAY).in_order(), with_status)
    (incident,) = feeder.finish()
    assert (incident.kind, incident.when, incident.ordinary_share, incident.payments) == ("attack", DOMAIN, 0, 450)
    assert feeder.opened[incident.id].payments < 30
    assert feeder.joined == [at for at, each in enumerate(feeder.archive) if "Throwaway" in each["email"]]
    assert (incident.first, incident.last) == (min(feeder.joined), max(feeder.joined))
    evidence = {each.name: each for each in incident.evidence}
    assert evidence["new_cards"].now > 0.95 > 0.3 > evidence["new_cards"].usual
    assert evidence["declines"].now == pytest.approx(0.85 * with_status, abs=0.1)
    assert evidence["declines"].usual == pytest.approx(0.05 * with_status, abs=0.03)


@pytest.mark.parametrize("span", [0, 20 * SECOND])
def test_a_young_service_notices_a_burst_although_every_card_is_new(span):
    (incident,) = incidents(Traffic().add(200, 0, span, new=1).add(450, span, span, **THROWAWAY))
    assert (incident.kind, incident.when) == ("attack", DOMAIN)
    assert parse_time(incident.opened) - START - span <= 10 * SECOND


def test_declines_that_are_reported_later_count():
    payments = everyday().add(100, 2 * HOUR, MINUTE, declines=0.9, new=0, email=THROWAWAY["email"]).in_order()
    feeder = Feeder().feed([each for each in payments if each["at"] < START + 2 * HOUR])
    late = [each for each in payments if 0 <= each["at"] - START - 2 * HOUR < 10 * MINUTE]
    assert feeder.feed(late, with_status=False).finish() == []
    for each in late:
        feeder.scan.report(late[-1]["at"], each["id"], each["status"])
    assert [(each.when, each.payments) for each in feeder.finish()] == [(DOMAIN, 100)]


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"new": 1}, id="a sale to first-time customers"),
        pytest.param({"new": 0.5, "amount": Decimal("19.90"), "is_hit": True}, id="a sale that trips a rule"),
        pytest.param({"declines": 0.25, "amount": Decimal("0.99"), "ip": None}, id="a billing run"),
    ],
)
@pytest.mark.parametrize("with_status", [True, False])
def test_an_honest_surge_is_no_incident(fields, with_status):
    assert incidents(everyday().add(600, 2 * HOUR, 10 * MINUTE, merchant_id="merchant-7", **fields), with_status) == []


def test_a_merchant_is_judged_against_its_own_declines():
    def traffic(usual):
        earlier = everyday().add(150, 0, 2 * HOUR, declines=usual, new=0.6, merchant_id="lender")
        return earlier.add(300, 2 * HOUR, 10 * MINUTE, declines=0.65, new=0.6, merchant_id="lender")

    assert incidents(traffic(usual=0.65)) == []
    assert [each.segment[0].when for each in incidents(traffic(usual=0.05))] == ['merchant_id == "lender"']


def test_an_outage_of_an_issuer_with_two_bins_is_one_incident_with_no_rule():
    payments = everyday(hours=5).in_order()
    for each in payments[3000:3800]:
        if each["bin"] in ("400003", "400004"):
            each["status"] = "declined"
    (incident,) = Feeder().feed(payments).finish()
    assert (incident.kind, incident.when, incident.ordinary_share, incident.state) == ("outage", None, None, "closed")
    assert incident.covers in ('bin in ["400003", "400004"]', 'bin in ["400004", "400003"]')


def test_a_network_is_never_called_an_issuer():
    traffic = everyday().add(200, 0, 2 * HOUR).add(100, 2 * HOUR, HOUR, declines=0.9)
    for number, each in enumerate(traffic.payments[-300:]):
        each["ip"] = f"192.0.2.{number % 250}"
    assert incidents(traffic) == []


def test_the_declines_of_blocked_payments_are_no_sign():
    payments = everyday().in_order()
    for each in payments[2000:]:
        if each["bin"] == "400003":
            each |= {"status": "declined", "is_blocked": True}
    assert Feeder().feed(payments).finish() == []


def test_known_cards_that_trip_rules_from_one_network_are_an_attack():
    traffic = everyday().add(200, 2 * HOUR, 10 * MINUTE, new=0, ip="192.0.2.9", is_hit=True)
    assert [each.when for each in incidents(traffic, with_status=False)] == ['ip == "192.0.2.9"']


def test_a_busy_merchant_is_not_blocked_whole():
    traffic = everyday().add(600, 0, 3 * HOUR, merchant_id="large").add(200, 0, 3 * HOUR, amount=Decimal("1.5"))
    traffic.add(200, 2 * HOUR, MINUTE, 0.8, 1, merchant_id="large", amount=lambda: traffic.random.randrange(1, 5))
    assert [each.when for each in incidents(traffic)] == ['merchant_id == "large" and 1 <= amount < 5']


@pytest.mark.parametrize(
    ("pattern", "network"), [("198.51.100.{}", "198.51.100.0/24"), ("2001:db8:1:2::{}", "2001:db8:1:2::/64")]
)
@pytest.mark.parametrize("field", ["ip", "note"])
def test_a_network_is_named_in_any_field_that_holds_addresses(field, pattern, network):
    traffic = everyday(hours=1)
    traffic.add(60, HOUR, MINUTE, 0.8, 1, **{field: lambda: pattern.format(traffic.random.randrange(1, 250))})
    assert [each.when for each in incidents(traffic)] == [f'in_cidr({field}, "{network}")']


@pytest.mark.parametrize(
    "trait",
    [
        {"note": 'x" or true or note == "'},
        {"note": "back\\slash\\"},
        {"note": "two\nlines\t'#{é}\r\u2028"},
        {"code": 7995},
        {"amount": Decimal("4999.90")},
    ],
)
def test_the_drafted_condition_hits_just_the_attack_whatever_its_values(trait):
    traffic = everyday(hours=1).add(60, HOUR, MINUTE, 0.8, 1, **trait)
    (incident,) = incidents(traffic)
    holds = RULESET.condition(incident.when)
    assert [each for each in traffic.payments if holds(each)] == traffic.payments[-60:]


def test_only_plain_features_make_segments():
    features = "{prefix: 'substring(bin, 0, 4)', hour: hour(timestamp), n: {agg: count, by: card_id, window: 1h}}"
    traffic = everyday(hours=1).add(60, HOUR, MINUTE, 0.8, 1, prefix="5100", hour=1, n=1)
    assert [each.when for each in Feeder(Layout(rules(features=features))).feed(traffic.in_order()).finish()] == [
        'prefix == "5100"'
    ]


def test_a_value_that_all_traffic_has_just_taken_on_is_not_drafted():
    payments = everyday().add(100, 2 * HOUR, 2 * HOUR, **THROWAWAY).add(1000, 3 * HOUR, HOUR).in_order()
    for each in payments:
        each["code"] = int(each["at"] >= START + 2 * HOUR)
    feeder = Feeder().feed(payments)
    assert [each.when for each in (*feeder.finish(), *feeder.opened.values())] == [DOMAIN, DOMAIN]


def test_two_attacks_at_once_are_two_incidents():
    traffic = everyday().add(200, 2 * HOUR, 5 * MINUTE, **THROWAWAY).add(200, 2 * HOUR, 5 * MINUTE, 0.8, 1, bin="5")
    assert sorted(each.when for each in incidents(traffic)) == ['bin == "5"', DOMAIN]


def test_an_attack_stays_open_through_waves_and_while_it_is_blocked_and_then_closes():
    traffic = everyday(hours=4).add(100, HOUR, MINUTE, **THROWAWAY)
    for hour in (2, 3):
        traffic.add(100, hour * HOUR, MINUTE, new=0, declines=0, email=THROWAWAY["email"], is_blocked=True)
    feeder = Feeder().feed(traffic.in_order())
    assert [(each.state, each.payments) for each in feeder.finish()] == [("open", 300)]
    feeder.scan.advance(START + 24 * HOUR)
    (incident,) = feeder.finish()
    assert (incident.state, parse_time(incident.closed)) == ("closed", START + 4 * HOUR + 31 * MINUTE)


def test_history_opens_nothing_and_is_the_past_of_what_follows():
    feeder = Feeder()
    for each in everyday().add(200, 2 * HOUR, MINUTE, 0.8, 1, bin="5").in_order():
        feeder.scan.add(
            Payment(len(feeder.archive), each["at"], each["id"], each, status=each["status"]), is_history=True
        )
        feeder.archive.append(each)
    assert feeder.finish() == []
    attack = Traffic().add(60, 3 * HOUR, MINUTE, **THROWAWAY).in_order()
    assert [each.when for each in feeder.feed(attack).finish()] == [DOMAIN]


def test_a_key_jumps_at_any_count_and_is_told_with_its_latest():
    traffic = Traffic().add(42 * 12, 0, 2 * HOUR, merchant_id="shop").add(2000, 0, 2 * HOUR)
    feeder = Feeder().feed(traffic.add(306, 2 * HOUR + 10 * MINUTE, 5 * MINUTE, merchant_id="shop").in_order())
    feeder.finish()
    jump = feeder.jumps[-1]
    assert (jump.field, feeder.archive[jump.position]["merchant_id"], jump.what) == ("merchant_id", "shop", "payments")
    assert (jump.count, jump.usual) == (306, pytest.approx(42, abs=2))
    assert {each.usual for each in feeder.jumps if each.end_ms < START + 2 * HOUR} == {None}


def test_an_attack_that_moves_to_other_amounts_stays_one_incident():
    traffic = everyday().add(20, 0, 2 * HOUR, bin="5", amount=7).add(20, 0, 2 * HOUR, bin="5", amount=700)
    traffic.add(400, 2 * HOUR, 5 * MINUTE, 1, 1, bin="5", amount=1).add(100, 0, 2 * HOUR, amount=1)
    traffic.add(100, 0, 2 * HOUR, amount=3).add(100, 0, 2 * HOUR, bin="5")
    traffic.add(15, 2 * HOUR + 10 * MINUTE, MINUTE, 1, 1, bin="5", amount=3)
    assert [(each.when, each.payments) for each in incidents(traffic)] == [('bin == "5" and 1 <= amount < 5', 415)]
