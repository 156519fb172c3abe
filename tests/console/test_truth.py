"""The console shows what happened, and the evidence for it."""

import re
import time

import pytest

from support.redis_servers import SURVIVES_A_KILL, RedisServer
from support.service import Service, eventually, fresh, payment, velocheck
from velocheck.archive.stretches import MOST_KEPT

BURST = """
version: 1
settings: {on_failure: %s, keep_archive: 1d, deadline: 5s}
features: {n: {agg: count, by: card_id, window: 5m}}
rules: [{id: burst, when: n > 4, action: block}]
"""


def rows(page):
    return page.locator("tbody tr")


def batch(service, bodies):
    return service.post("/v1/score/batch", {"transactions": bodies})["results"]


@pytest.mark.parametrize(
    ("told", "before", "sentence"),
    [
        ("allow", 4, "Let through during an outage; would have been blocked by rule burst."),
        ("block", 0, "Blocked during an outage; would have been allowed: no live rule fired."),
    ],
)
def test_an_answer_given_in_an_outage_shows_beside_that_of_the_rules(page, expect, tmp_path, told, before, sentence):
    with (
        RedisServer(tmp_path, *SURVIVES_A_KILL) as redis,
        Service(BURST % told, "--redis", redis.url, "--archive", f"sqlite:///{tmp_path}/a.sqlite") as service,
    ):
        earlier = [service.score(card_id="c") for _ in range(before)]
        eventually(lambda: len(service.get("/v1/decisions")["decisions"]) == len(earlier))
        redis.kill()
        during = payment(id="during", card_id="c")
        assert service.score(**during)["decision"] == told
        redis.start()
        eventually(lambda: service.http.get("/v1/decisions/during").is_success)

        page.goto(f"{service.url}/#/decisions?decision={told}")
        expect(rows(page).first).to_contain_text(re.compile(f"during.*{told}.*during an outage; would have been"))
        rows(page).first.get_by_role("link").first.click()
        expect(page.get_by_role("region", name="Why")).to_contain_text(sentence)
        expect(page.get_by_role("heading", level=1)).to_contain_text(told)
        expect(page.get_by_role("region", name="Timeline")).to_contain_text("during an outage")
        other = {"allow": "block", "block": "allow"}[told]
        page.goto(f"{service.url}/#/decisions?decision={other}")
        expect(page.locator("main")).to_contain_text("No decision matches.")
        printed = velocheck("explain", "during", "--url", service.url).stdout
        assert printed.startswith(f"during  {told.upper()} (outage; the rules say {other})") and sentence in printed

        assert service.score(**during)["decision"] == other
        eventually(lambda: service.get("/v1/decisions/during")["facts"]["decision"] == other)
        page.reload()
        expect(rows(page).first).to_contain_text(f"{other}first told {told}, during an outage")
        rows(page).first.get_by_role("link").first.click()
        expect(page.get_by_role("region", name="Why")).to_contain_text(f"the caller was first told {told}")
        printed = velocheck("explain", "during", "--url", service.url).stdout
        assert printed.startswith(f"during  {other.upper()} (first told {told}, in an outage)")


def test_paging_ends_at_the_last_match_and_back_returns_to_the_page(team, visit_as, expect):
    merchant = fresh("m")
    batch(team, [payment(merchant_id=merchant) for _ in range(50)])
    page = visit_as("desk-1", f"decisions?merchant_id={merchant}")
    expect(page.locator("main")).to_contain_text("50 matches")
    page.get_by_role("button", name="Older").click()
    expect(page.locator("main")).to_contain_text("Page 2")
    expect(page.get_by_role("button", name="Older")).to_be_disabled()
    address, shown = page.url, rows(page).all_text_contents()
    rows(page).first.get_by_role("link").first.click()
    expect(page.get_by_role("region", name="Why")).to_be_visible()
    page.go_back()
    expect(rows(page)).to_have_text(shown)
    expect(rows(visit_as("desk-2", address.partition("#/")[2]))).to_have_text(shown)


def test_a_search_by_any_field_label_and_local_time_is_held_in_the_address(team, visit_as, expect):
    device = fresh("d")
    bodies = [
        payment(device_id=device, ip="2001:db8::7", timestamp=f"2026-03-01T{hour}:30:00Z") for hour in (10, 11, 12)
    ]
    batch(team, [*bodies, payment()])
    team.post("/v1/feedback", {"id": bodies[1]["id"], "fraud": True})
    page = visit_as("desk-1", "decisions?ip=2001:DB8:0::7", zone="Asia/Kolkata")
    expect(rows(page)).to_have_count(3)
    expect(rows(page).first).to_contain_text("2026-03-01 18:00:00arrived ")

    page.get_by_label("Field").last.select_option("device_id")
    page.get_by_label("Value").last.fill(f" {device}\u200b ")
    page.get_by_label("From").fill("2026-03-01T16:30")
    page.get_by_role("button", name="Search").click()
    expect(rows(page)).to_have_count(2)
    assert f"device_id={device}&" in page.url and "from=2026-03-01T11%3A00%3A00.000Z" in page.url
    for label, body in [("fraud", bodies[1]), ("none", bodies[2])]:
        page.get_by_label("Label").select_option(label)
        page.get_by_role("button", name="Search").click()
        expect(rows(page)).to_have_text([re.compile(body["id"])])

    page.get_by_label("Time zone").select_option("UTC")
    expect(page.get_by_label("From")).to_have_value("2026-03-01 11:00:00")
    page.get_by_label("Transaction id").fill(f"{bodies[0]['id']} ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Why")).to_contain_text("Allowed")
    page.go("decisions?devise_id=x")
    expect(page.locator("main").get_by_role("alert")).to_contain_text("expected one of")


@pytest.mark.parametrize("has_archive", [True, False])
def test_a_window_names_payments_that_share_a_second_and_were_followed_by_many(
    team, console_service, open_page, expect, has_archive
):
    service, card = team if has_archive else console_service, fresh("c")
    bodies = [payment(card_id=card, amount=7 + at, timestamp="2026-03-01T12:00:00Z") for at in range(5)]
    batch(service, bodies + [payment(card_id=card, timestamp="2026-03-01T12:01:00Z") for _ in range(220)])
    page = open_page(team.keys["desk-1"] if has_archive else "admin-key")
    page.goto(f"{service.url}/#/decision?id={bodies[4]['id']}")
    expected = [re.compile(f"{each['id']}{each['merchant_id']}{each['amount']}.00") for each in reversed(bodies)]
    expect(rows(page.get_by_role("region", name="Timeline"))).to_have_text(expected)


@pytest.mark.slow
def test_a_window_with_too_many_events_to_read_holds_at_least_so_many(page, expect):
    with Service(BURST.replace("by: card_id", "by: merchant_id") % "allow") as service:
        for _ in range(2 * MOST_KEPT // 1000):
            last = batch(service, [payment(merchant_id="m") for _ in range(1000)])[-1]
        page.goto(f"{service.url}/#/decision?id={last['id']}")
        expect(page.get_by_role("region", name="Timeline")).to_contain_text("Its window now holds at least ")


def test_a_device_leads_to_its_cards_and_its_known_fraud_and_a_card_to_a_list(team, visit_as, expect):
    device, cards = fresh("d"), [fresh("c") for _ in range(5)]
    answers = batch(team, [payment(device_id=device, card_id=card, ip="198.18.0.9") for card in cards])
    team.post("/v1/feedback", {"id": answers[2]["id"], "fraud": True})
    page = visit_as("desk-1", f"decision?id={answers[4]['id']}")
    expect(rows(page.get_by_role("region", name="Timeline"))).to_have_text([re.compile(card) for card in cards[::-1]])

    page.get_by_role("region", name="Transaction").get_by_title(device).click()
    expect(page.locator(".tiles")).to_contain_text(re.compile("Payments5.*block1.*Known fraud1"))
    shared = rows(page.get_by_role("region", name="Shared with: card_id"))
    expect(shared).to_have_count(5)
    expect(shared.first).to_contain_text(re.compile(f"{cards[2]}.*1 fraud"))
    expect(page.get_by_role("region", name="Shared with: ip")).to_contain_text("198.18.0.9")
    page.locator(".chart rect[data-kind=block]").click()
    expect(rows(page.get_by_role("region", name="Payments", exact=True))).to_have_text([re.compile(answers[4]["id"])])

    page.go(f"key?field=card_id&value={cards[2]}")
    lists = page.get_by_role("region", name="Lists")
    expect(lists).to_contain_text("It is on no list.")
    lists.get_by_role("button", name="Add").click()
    expect(rows(lists)).to_contain_text(["blocked_cardsfor ever"])
    assert team.score(card_id=cards[2])["decision"] == "block"
    page.go("key?field=ip&value=192.0.2.241")
    expect(rows(lists)).to_contain_text(["blocked_ips"])


def test_the_overview_names_a_merchant_under_attack_and_its_bars_lead_to_payments(team, visit_as, expect):
    merchant = fresh("m")
    batch(team, [payment(merchant_id=merchant) for _ in range(300)])
    team.score()  # The batch may be answered in the minute after that of its timestamps.
    page = visit_as("desk-1", "overview")
    jump = rows(page.get_by_role("region", name="Jumps")).filter(has_text=merchant)
    expect(jump).to_contain_text("300 payments")
    jump.get_by_role("link", name="300 payments").click()
    expect(page).to_have_url(re.compile(r"key\?.*&from=.+&to=.+"))
    expect(page.get_by_role("region", name="Shared with: card_id")).to_contain_text("20 of 300")
    page.go("overview?span=1h")
    bars = page.locator(".chart.medium rect[data-kind=allow]")
    expect(bars).not_to_have_count(0)
    bars.last.click()
    expect(rows(page)).not_to_have_count(0)
    assert re.search(r"decisions\?decision=allow&from=.+&to=", page.url)


def test_a_narrow_window_keeps_reasons_readable_and_long_ids_apart(team, visit_as, expect):
    merchant = fresh("m")
    batch(team, [payment(id=f"{merchant}-{'0' * 60}-end{at}", merchant_id=merchant, memo="look") for at in range(2)])
    page = visit_as("desk-1", f"reviews?merchant_id={merchant}", width=800)
    expect(rows(page)).to_have_count(2)
    assert page.locator("td[data-title=Why]").first.bounding_box()["width"] > 200
    cell = page.locator("td[data-title=Transaction]").first
    end, box = cell.get_by_text("0-end0", exact=True).bounding_box(), cell.bounding_box()
    assert end["width"] > 30 and end["x"] + end["width"] <= box["x"] + box["width"] + 1
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_an_edited_window_says_so_and_a_new_feature_is_tried_only_where_it_was_read(page, expect):
    with Service(BURST % "allow") as service:
        blocked = batch(service, [payment(card_id="c") for _ in range(96)])[-1]
        edited = BURST.replace("5m}", "2m}, spent: {agg: sum, of: amount, by: card_id, window: 1h}") % "allow"
        (service.folder / "rules.yaml").write_text(edited)
        eventually(lambda: service.get("/v1/status")["ruleset"] != blocked["ruleset"])
        batch(service, [payment(amount=amount) for amount in (1, 2, 3, 40)])
        page.goto(f"{service.url}/#/decision?id={blocked['id']}")
        expect(page.get_by_role("region", name="Timeline")).to_contain_text("n has been edited or removed")
        page.goto(f"{service.url}/#/rules?when=spent+>+10")
        box = page.get_by_role("region", name="Try a condition")
        expect(box).to_contain_text("25.00% It hits 1 of 4 payments. 96 more were decided before")
        expect(box).to_contain_text("when: 'spent > 10'")


def test_with_a_short_memory_open_reviews_do_not_crowd_the_sample(page, expect):
    rules = "settings: {keep_decisions: 4s, deadline: 5s}\nrules: [{id: large, when: amount > 100, action: review}]"
    with Service(rules) as service:
        batch(service, [payment(amount=500) for _ in range(20)])
        page.goto(f"{service.url}/#/rules")
        time.sleep(4)
        page.get_by_label("Condition", exact=True).fill("amount > 100")
        batch(service, [payment(amount=amount) for amount in (500, 1, 1, 1)])
        eventually(lambda: service.get("/v1/sample")["decisions"])
        page.keyboard.press("Enter")
        expect(page.get_by_role("region", name="Try a condition")).to_contain_text("It hits 1 of 4 payments.")
