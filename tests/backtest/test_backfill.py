"""After a backfill, features have the values that they would have had from the start."""

import time

import pytest

from support.service import Service, fresh

RULES = """\
version: 1
settings: {deadline: 10s}
events: {login: {card_id: string}}
features:
  total: {agg: sum, of: amount, by: card_id, window: 1d}
  frauds: {agg: count, by: card_id, where: fraud, window: 1d}
  logins: {agg: count, from: login, by: card_id, window: 1d}
rules:
  - {id: any, when: total > 0, action: review}
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    with Service(RULES, "--data", data) as running:
        running.data = data
        yield running


def test_a_running_service_gains_the_past_and_counts_nothing_twice(service, velocheck):
    card, now = fresh(), int(time.time())
    service.score(id="live", card_id=card, merchant_id="m", amount=100, timestamp=now)
    head = "id,timestamp,card_id,merchant_id,amount,fraud\n"
    older = f"b,{now - 60},{card},m,2,1\na,{now - 120},{card},m,1,0\n"
    whole = head + older + f"live,{now},{card},m,100,0\nc,{now - 30},{card},m,4,\n"
    assert "Rows added: 2." in velocheck("backfill", RULES, head + older, "--data", service.data).stdout
    assert "Rows added: 1." in velocheck("backfill", RULES, whole, "--data", service.data).stdout
    features = service.score(card_id=card, amount=1000)["features"]
    assert (features["total"], features["frauds"]) == (1107, 1)


def test_files_of_other_events_with_no_ids_do_not_collide(service, velocheck):
    card, now = fresh(), int(time.time())
    for age in (600, 500, 500):
        data = f"timestamp,card_id\n{now - age},{card}\n"
        velocheck("backfill", RULES, data, "--data", service.data, "--event", "login")
    assert service.score(card_id=card)["features"]["logins"] == 2


def test_a_bad_row_is_found_before_anything_is_written(service, velocheck):
    card, now = fresh(), int(time.time())
    data = f"timestamp,card_id,merchant_id,amount\n{now - 600},{card},m,5\n{now - 500},{card},m,five\n"
    assert "in.csv:3" in velocheck("backfill", RULES, data, "--data", service.data, status=1).stderr
    assert service.score(card_id=card)["features"]["total"] == 1


def test_it_says_why_a_feature_is_still_warming(velocheck, tmp_path):
    data = "timestamp,card_id,merchant_id,amount\n2019-01-01T00:00:00Z,c,m,5\n"
    done = velocheck("backfill", RULES, data, "--data", tmp_path / "data")
    assert "no row belongs in frauds" in done.stderr and "leaves a gap in total" in done.stderr
    assert "total has a full window from" in done.stdout


def test_files_with_no_ids_may_overlap(service, velocheck):
    card, now = fresh(), int(time.time())
    rows = [f"{now - age},{card},m,{amount}\n" for age, amount in ((900, 1), (800, 10), (800, 10), (700, 100))]
    for some in (rows[1:], rows[:3]):
        velocheck("backfill", RULES, "timestamp,card_id,merchant_id,amount\n" + "".join(some), "--data", service.data)
    assert service.score(card_id=card, amount=1000)["features"]["total"] == 1121


@pytest.mark.parametrize("archive", ["", ", keep_archive: 30d"], ids=["no archive", "an archive"])
@pytest.mark.slow
def test_a_file_that_lacks_what_the_service_saw_ends_no_warm_up(velocheck, tmp_path, archive):
    rules = RULES.replace("deadline: 10s", f"deadline: 10s{archive}")
    now = int(time.time())
    data = ("--data", tmp_path / "data")
    head = "id,timestamp,card_id,merchant_id,amount\n"
    own = f"old,{now - 2 * 86_400},c,mine,1\nlast,{now},c,mine,1\n"
    with Service(rules, *data) as service:
        for name in ("a", "b"):
            service.score(id=name, card_id="d", merchant_id="other", amount=5, timestamp=now - 60)
        partial = velocheck("backfill", rules, f"{head}{own}a,{now - 60},d,other,5\n", *data)
        others = f"a,{now - 60},d,other,5\nrenamed,{now - 61},d,other,5\n"
        whole = velocheck("backfill", rules, head + own + others, *data)
    assert "the file is partial: it lacks at least 1 that the service saw, such as 'b'" in partial.stderr
    assert "total has a full window from" in partial.stdout
    assert "total has a full window from" not in whole.stdout


@pytest.mark.slow
def test_a_file_that_ends_before_payments_which_a_new_feature_missed_ends_no_warm_up(velocheck, tmp_path):
    now = int(time.time())
    data = ("--data", tmp_path / "data")
    with Service(RULES.replace("of: amount, by: card_id", "of: amount, by: merchant_id"), *data) as service:
        service.score(id="missed", card_id="d", merchant_id="other", amount=5, timestamp=now - 60)
    file = f"timestamp,card_id,merchant_id,amount\n{now - 2 * 86_400},c,mine,1\n{now - 600},c,mine,1\n"
    done = velocheck("backfill", RULES, file, *data)
    assert "such as 'missed'" in done.stderr
    assert "total has a full window from" in done.stdout


@pytest.mark.slow
def test_the_archive_shows_that_a_file_of_other_events_is_partial(velocheck, tmp_path):
    rules = RULES.replace("deadline: 10s", "deadline: 10s, keep_archive: 30d")
    now = int(time.time())
    flags = ("--data", tmp_path / "data", "--event", "login")
    file = f"id,timestamp,card_id\nold,{now - 2 * 86_400},c\nlast,{now},c\n"
    with Service(rules, *flags[:2]) as service:
        service.post("/v1/events/login", {"id": "seen", "card_id": "d", "timestamp": now - 60})
    assert "logins has a full window from" in velocheck("backfill", rules, file, *flags).stdout
    assert "logins has a full" not in velocheck("backfill", rules, f"{file}seen,{now - 60},d\n", *flags).stdout
