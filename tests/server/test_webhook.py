import asyncio
import time
from email.utils import formatdate

import pytest

from support.engines import payment, rules, running
from support.outages import until, until_caught_up
from support.receiver import receiving
from support.service import Service, eventually, velocheck
from velocheck.webhook import Endpoint, delivery, posting

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
RULES = """
  - {id: large, when: amount > 100, action: block, notify: true, reason: "at {merchant_id}"}
  - {id: again, when: n > 1 and amount == 7, notify: true}
  - {id: quiet, when: amount > 100, score: 1}
  - {id: trial, when: amount > 100, action: block, notify: true, mode: shadow}
  - {id: disputed, stage: feedback, when: fraud, notify: true}
"""
FEATURES = "{n: {agg: count, by: card_id, window: 1h}}"


def told(receiver):
    return [(post.json["data"]["rule"], post.json["data"]["count"]) for post in receiver.posts]


def test_the_signature_is_that_of_the_specifications_libraries():
    """The values are those with which the reference libraries of Standard Webhooks test themselves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VELOCHECK_WEBHOOK_URL", "http://127.0.0.1/")
        patch.setenv("VELOCHECK_WEBHOOK_SECRET", SECRET)
        headers = Endpoint.from_environment().headers(
            "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}'
        )
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_each_of_several_secrets_signs(monkeypatch):
    def signatures(secrets):
        monkeypatch.setenv("VELOCHECK_WEBHOOK_SECRET", secrets)
        return Endpoint.from_environment().headers("msg_1", 1, b"{}")["webhook-signature"]

    monkeypatch.setenv("VELOCHECK_WEBHOOK_URL", "http://127.0.0.1/")
    other = "whsec_" + "A" * 32
    assert signatures(f"{other}, {SECRET}") == f"{signatures(other)} {signatures(SECRET)}"
    assert signatures(other) != signatures(SECRET)


@pytest.mark.slow
def test_a_server_with_no_archive_posts_a_signed_alert_and_tries_again_after_one_second_and_two():
    with receiving(500, 302) as receiver:
        env = {"VELOCHECK_WEBHOOK_URL": receiver.url, "VELOCHECK_WEBHOOK_SECRET": SECRET}
        with Service(f"features: {FEATURES}\nrules: {RULES}", env=env) as service:
            service.score(id="t1", amount=500, merchant_id="<!channel> @here `x`\n<http://a|b>")
            eventually(lambda: 'webhook_posts_total{result="delivered"} 1' in service.http.get("/metrics").text)
            assert "s3cret" not in service.log and "answered 500" in service.log
    first, second, third = receiver.posts
    assert second.at - first.at >= 1 and third.at - second.at >= 2
    assert (first.body, first.headers["webhook-id"]) == (third.body, third.headers["webhook-id"])
    assert third.headers["webhook-signature"] != first.headers["webhook-signature"]
    assert third.json["text"] == (
        "velocheck: rule `large` fired on `t1` (block): `at &lt;!channel&gt; @\u200bhere 'x'\\n&lt;http://a|b&gt;`"
    )
    assert third.json["data"]["hits"] == [
        {"id": "t1", "decision": "block", "reason": "at <!channel> @here `x`\n<http://a|b>"}
    ]


async def test_a_storm_is_folded_and_no_hit_goes_uncounted(redis_url, monkeypatch):
    monkeypatch.setattr(delivery, "REFILL_S", 1.0)
    with receiving() as receiver:
        async with (
            posting(Endpoint(receiver.url)) as notify,
            running(rules(FEATURES, RULES), redis_url, notify=notify) as engine,
        ):
            for _ in range(100):
                await engine.score_many([payment(0, 500) for _ in range(3)])
                await asyncio.sleep(0.005)
            await engine.score(payment(0, 7))
            await until(lambda: sum(count for _, count in told(receiver)) == 301)
    assert len(receiver.posts) < 30 and ("again", 1) in told(receiver)
    assert any(post.json["event"] == "rule.summary" and " times in " in post.json["text"] for post in receiver.posts)
    assert "webhook-signature" not in receiver.posts[0].headers


async def test_retries_and_catching_up_alert_once_and_a_report_alerts_too(own_redis):
    ruleset = rules(FEATURES, RULES, deadline="2s")
    with receiving() as receiver:
        async with posting(Endpoint(receiver.url)) as notify, running(ruleset, own_redis.url, notify=notify) as engine:
            body = payment(0, 500)
            for _ in range(2):
                await engine.score(body)
                await engine.feedback({"id": body["id"], "fraud": True})
            await until(lambda: len(receiver.posts) == 2)
            own_redis.kill()
            assert all([(await engine.score(payment(0, amount, card_id="d"))).degraded for amount in (500, 7)])
            await until(lambda: len(receiver.posts) == 3)
            own_redis.start()
            await until_caught_up(engine)
    assert told(receiver) == [("large", 1), ("disputed", 1), ("large", 1), ("again", 1)]


async def test_a_message_that_is_always_refused_does_not_hold_up_the_next(redis_url, monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_PAUSE_S", 0.01)
    results = []
    with receiving(400, 400, 400) as receiver:
        async with (
            posting(Endpoint(receiver.url), results.append) as notify,
            running(rules(FEATURES, RULES), redis_url, notify=notify) as engine,
        ):
            await engine.score_many([payment(0, 500), payment(1, 500)])
            await until(lambda: "delivered" in results)
    assert results == ["retried", "retried", "given_up", "delivered"]


async def results_of_two_alerts(receiver, redis_url):
    results = []
    async with (
        posting(Endpoint(receiver.url), results.append) as notify,
        running(rules(FEATURES, RULES), redis_url, notify=notify) as engine,
    ):
        await engine.score_many([payment(0, 500), payment(1, 500)])
        await until(lambda: len(results) - results.count("retried") == 2)
    return results


@pytest.mark.parametrize(
    ("header", "least_s"), [("1", 1), ("a date", 1), ("soon", 0), ("Sun, 06 Nov 99999999999999999999 08:49:37 GMT", 0)]
)
async def test_a_busy_receiver_is_left_alone_for_as_long_as_it_asks(redis_url, monkeypatch, header, least_s):
    monkeypatch.setattr(delivery, "FIRST_PAUSE_S", 0.01)
    start = time.monotonic()
    with receiving(429, retry_after=header.replace("a date", formatdate(time.time() + 2.1, usegmt=True))) as receiver:
        assert await results_of_two_alerts(receiver, redis_url) == ["retried", "delivered", "delivered"]
    assert receiver.posts[1].at - start >= least_s


async def test_a_receiver_that_is_gone_gets_no_more_posts_and_each_alert_counts_as_given_up(redis_url):
    with receiving(410) as receiver:
        assert await results_of_two_alerts(receiver, redis_url) == ["given_up", "given_up"]
    assert len(receiver.posts) == 1


@pytest.mark.parametrize(
    ("url", "secret", "cause"),
    [
        ("file:///s3cret", "", "must be an http"),
        ("http://", "", "must be an http"),
        ("http://127.0.0.1/", "s3cret!", "base64"),
        ("http://127.0.0.1/", f"{SECRET},whsec_s3cret", "at least 24 bytes"),
    ],
)
@pytest.mark.slow
def test_a_bad_setting_is_named_and_not_quoted(tmp_path, url, secret, cause):
    result = velocheck("serve", cwd=tmp_path, env={"VELOCHECK_WEBHOOK_URL": url, "VELOCHECK_WEBHOOK_SECRET": secret})
    assert (result.returncode, cause in result.stderr, "s3cret" in result.stderr) == (1, True, False)
