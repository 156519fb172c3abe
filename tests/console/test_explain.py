import json
from decimal import Decimal

import pytest

from support.service import eventually, free_port, fresh, velocheck
from velocheck.records.definitions import Definitions, substitute

ADMIN = {"VELOCHECK_ADMIN_KEYS": "admin-key"}


@pytest.fixture
def service(console_service):
    return console_service


def burst(service, **last):
    card = fresh("c")
    for minute in range(4):
        service.score(card_id=card, amount="2.50", timestamp=f"2026-03-01T12:0{minute}:00Z")
    return service.score(**{"card_id": card, "amount": "30.01", "timestamp": "2026-03-01T12:04:30Z", **last})


@pytest.mark.parametrize(
    ("when", "filled"),
    [
        ("amount > 1e3 and amount_2 < amount", "7 > 1e3 and amount_2 < 7"),
        ("fx[currency].usd * usd", 'fx["usd"].usd * 9'),
        (r"""currency in ["amount", 'it\'s usd']""", r""""usd" in ["amount", 'it\'s usd']"""),
        ("hour (timestamp) > hour", "hour (timestamp) > 3"),
    ],
)
def test_only_names_of_values_are_filled_in(when, filled):
    assert substitute(when, {"amount": "7", "currency": '"usd"', "usd": "9", "hour": "3", "e3": "0"}) == filled


def test_a_feature_has_changed_if_one_that_it_names_has():
    text = "features: {big: amount > %d, n: {agg: count, by: [ip, card_id], where: big, window: {last: 4, within: 1d}}}"
    before, same, after = (Definitions({"rules.yaml": text % limit}) for limit in (5, 5, 6))
    assert before.text("n") == "count by ip and card_id, where big, window last 4 within 1d"
    assert before.agrees(same, "n") and not before.agrees(after, "n")


def test_each_fired_rule_has_its_condition_and_values(service):
    explanation = service.get("/v1/explanation", id=burst(service, amount="1000.01")["id"])
    assert explanation["summary"] == "Blocked by rule burst."
    assert [(rule["when"], rule["filled"], rule["features"], rule["shadow"]) for rule in explanation["rules"]] == [
        ("count_5m > 4", "5 > 4", ["count_5m"], False),
        ("ratio > 10", "400.004 > 10", ["ratio", "usual"], False),
        ("amount > 1000", "1000.01 > 1000", [], True),
    ]
    features = {feature["name"]: feature for feature in explanation["features"]}
    assert features["usual"]["definition"] == "avg of amount by card_id, window 30d, without this transaction"
    assert [name for name, feature in features.items() if feature["timeline"]] == ["count_5m", "spent_1h", "usual"]


def test_the_summary_names_the_threshold_or_the_lack_of_a_rule(service):
    card = fresh("c")
    first, second = (service.score(card_id=card, amount=amount)["id"] for amount in (1, 11))
    assert service.get("/v1/explanation", id=first)["summary"] == "Allowed: no live rule fired."
    assert service.get("/v1/explanation", id=second)["summary"] == (
        "Challenged by a score of 60, which reaches the threshold of 50."
    )


@pytest.mark.parametrize("name", ["..", "a/b/explain", "50% & ?#+ é"])
def test_any_id_has_an_explanation_and_a_bounded_timeline(service, name):
    burst(service, id=name)
    assert service.get("/v1/explanation", id=name)["decision"]["id"] == name
    timeline = service.get("/v1/timeline", id=name, feature="spent_1h", limit=2)
    assert timeline["total"] == 5
    assert [(event["value"], event["current"]) for event in timeline["events"]] == [
        (Decimal("2.5"), False),
        (Decimal("30.01"), True),
    ]


def test_a_decision_is_explained_by_the_rules_that_made_it(service, console_rules):
    blocked = burst(service)

    def activate(text, is_active):
        (service.folder / "rules.yaml").write_text(text)
        fresh_connection = {"connection": "close"}
        eventually(
            lambda: all(is_active(service.call("GET", "/v1/status", headers=fresh_connection)) for _ in range(20))
        )

    edited = console_rules.replace("count_5m > 4", "count_5m > 9").replace("window: 5m", "window: 2m")
    activate(edited, lambda status: status["ruleset"] != blocked["ruleset"])
    try:
        explanation = service.get("/v1/explanation", id=blocked["id"])
    finally:
        activate(console_rules, lambda status: status["ruleset"] == blocked["ruleset"])
    assert explanation["rules"][0]["filled"] == "5 > 4"
    count, spent = explanation["features"][:2]
    assert (count["definition"], count["timeline"], spent["timeline"]) == ("count by card_id, window 5m", False, True)


def test_the_command_prints_the_rule_and_its_window_and_no_control_character(service):
    blocked = burst(service, note="\x1b[2J[bold]\nx\u202e")
    result = velocheck("explain", blocked["id"], "--url", service.url, env=ADMIN)
    assert result.returncode == 0, result.stderr
    assert "burst (block): 5 payments\n  condition    count_5m > 4\n  with values  5 > 4\n" in result.stdout
    assert "Window of count_5m: 5 events" in result.stdout
    assert "  2026-03-01T12:04:30.000Z  <- this one  c-" in result.stdout
    assert r"noted (review): it says \x1b[2J[bold]\nx\u202e" in result.stdout
    assert result.stdout.replace("\n", "").isprintable()
    as_json = velocheck("explain", blocked["id"], "--url", service.url, "--json", env=ADMIN)
    assert json.loads(as_json.stdout)["rules"][0]["filled"] == "5 > 4"


@pytest.mark.slow
def test_the_command_says_what_stands_in_its_way(service):
    for url, env, cause in [
        (service.url, {}, "set VELOCHECK_ADMIN_KEYS"),
        (service.url, ADMIN, "remembered"),
        (f"http://127.0.0.1:{free_port()}", {}, "Start `velocheck serve`"),
    ]:
        result = velocheck("explain", "unknown", "--url", url, env=env)
        assert (result.returncode, result.stdout) == (1, "")
        assert cause in result.stderr


def test_with_no_archive_a_list_and_a_key_are_known_as_far_as_redis_knows_them(service):
    def answer():
        (rule,) = service.get("/v1/explanation", id=blocked["id"])["rules"]
        return [(each["list"], each["listed"], each["note"]) for each in rule["lists"]]

    card = fresh("c")
    service.post("/v1/lists/banned", {"entries": [card], "note": "called"})
    service.score(card_id=card)
    blocked = service.score(card_id=card)
    assert answer() == [("banned", True, "called")]
    service.call("DELETE", f"/v1/lists/banned/{card}")
    assert answer() == [("banned", None, None)]
    eventually(lambda: service.get("/v1/totals", card_id=card)["decisions"]["block"] == 2)
