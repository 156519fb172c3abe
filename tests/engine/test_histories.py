"""Histories across rule changes: retention, warm-up, backfill and erasure."""

from support.engines import DAY, HOUR, SECOND, keys_of, namespace, payment, rules, running
from velocheck.engine import Score, histories
from velocheck.times import now_ms
from velocheck_state.registry import GRACE_MS

DEVICE = "fields: {device: string}"


def counting(window, name="n", **options):
    return rules(f"{{{name}: {{agg: count, by: card_id, window: {window}}}}}", **options)


async def trace(engine, times, feature="n"):
    return [(await engine.score(payment(at))).features[feature] for at in times]


def test_a_history_belongs_to_what_is_read_and_not_to_names_or_windows():
    found = histories(
        rules("""
  small: amount<2
  a: {agg: count, by: card_id, where: small, window: 5m}
  b: {agg: max, of: amount, by: [card_id], where: (amount < 2), window: {last: 3, within: 1d}}
  c: {agg: count, by: card_id, where: amount < 3, window: 5m}""")
    )
    assert found["a"].ids == found["b"].ids != found["c"].ids


async def test_a_shorter_window_trims_nothing_that_another_worker_still_reads(redis_url):
    name = namespace()
    async with running(counting("30d"), redis_url, name) as old, running(counting("5m"), redis_url, name) as new:
        await old.score(payment(0))
        assert await trace(new, [10 * DAY]) == [1]
        assert await trace(old, [11 * DAY]) == [3]


async def test_what_no_rule_set_has_used_for_long_is_swept_from_busy_keys(redis_url):
    name, features = namespace(), "{n: {agg: count, by: card_id, window: 5m}"
    async with running(
        rules(features + ", l: {agg: last, of: amount, by: card_id, window: 5m}}"), redis_url, name
    ) as old:
        await old.score(payment())
        (entity,) = [key for key in await keys_of(old) if key.endswith(b"}")]
    async with running(rules(features + "}"), redis_url, name, clock=lambda: now_ms() + GRACE_MS + 2 * HOUR) as new:
        assert await new.link.call("GETRANGE", entity, 6, 6) == b"\x02"  # This is how many heads it has.
        await new.score_many([payment() for _ in range(1500)])
        assert await new.link.call("GETRANGE", entity, 6, 6) == b"\x01"


async def test_a_history_whose_tree_has_expired_starts_empty(redis_url):
    async with running(counting("5m"), redis_url) as engine:
        await engine.score_many([payment() for _ in range(100)])
        await engine.link.call("DEL", *[key for key in await keys_of(engine) if b"}:" in key])
        assert await trace(engine, [0, 0]) == [1, 2]


async def test_a_burst_that_has_expired_leaves_only_a_head(redis_url):
    features = """
  d: {agg: distinct, of: device, by: card_id, window: 5m}
  f: {agg: first, of: device, by: card_id, window: 5m}"""
    async with running(rules(features, more=DEVICE), redis_url, replay=True) as engine:
        await engine.score_many([payment(at, device=f"a long name {at}") for at in range(500)])
        assert (await engine.score(payment(DAY, device="short"))).features == {"d": 1, "f": "short"}
        assert [key for key in await keys_of(engine) if b"}:" in key] == []


async def test_very_late_events_are_flagged_and_see_each_other(redis_url):
    async with running(counting("5m"), redis_url) as engine:
        answers = [await engine.score(payment(at)) for at in (10 * HOUR, 9 * HOUR, 9 * HOUR - 1, 0, SECOND)]
    assert [answer.warnings for answer in answers] == [[], [], ["late"], ["late"], ["late"]]
    assert answers[-1].features["n"] == 2


async def test_a_value_too_large_to_store_is_left_out_with_a_warning(redis_url):
    async with running(rules("{s: {agg: sum, of: amount * amount, by: card_id, window: 5m}}"), redis_url) as engine:
        answers = [await engine.score(payment(0, amount)) for amount in (3 * 10**7, 4 * 10**7)]
    assert [(answer.features["s"], answer.warnings) for answer in answers] == [
        (9 * 10**14, []),
        (9 * 10**14, ["overflow"]),
    ]


async def test_feedback_sees_a_table_as_the_transaction_saw_it(redis_url, tmp_path):
    def at_rate(rate):
        (tmp_path / "fx.csv").write_text(f"currency,usd\nEUR,{rate}\n")
        lost = "{lost: {agg: sum, of: 'amount * fx[currency].usd', by: card_id, where: fraud, window: 1h}}"
        return rules(lost, more="tables: {fx: {file: fx.csv, key: currency, columns: {usd: number}}}", base=tmp_path)

    async with running(at_rate(2), redis_url) as engine:
        first = await engine.score(payment(0, 10, currency="EUR"))
        await engine.activate(at_rate(30))
        await engine.feedback({"id": first.id, "fraud": True})
        assert await trace(engine, [1], "lost") == [20]


WARM_UP = "[{id: any, when: n > 0, action: block, mode: warm-up}]"


async def test_a_rule_warms_up_by_event_time_in_a_replay(redis_url):
    async with running(counting("1h", rules=WARM_UP), redis_url, replay=True) as engine:
        answers = await engine.run([Score(payment(at)) for at in (0, HOUR - 1, HOUR)])
    assert [(answer.decision, len(answer.shadow)) for answer in answers] == [("allow", 1), ("allow", 1), ("block", 0)]


async def test_a_window_longer_than_was_kept_warms_up_again(redis_url):
    features = "{within: {agg: count, by: card_id, window: 2h}, beyond: {agg: count, by: card_id, window: 3h}}"
    async with running(counting("1h"), redis_url) as engine:
        await engine.declare_whole(now_ms() - DAY)
        await engine.activate(rules(features))
        assert list(engine.warming()) == ["beyond"]


async def test_erasing_a_card_leaves_nothing_of_it_and_says_what_it_cannot_reach(redis_url):
    features = """
  d: {agg: distinct, of: device, by: card_id, window: 1h}
  l: {agg: last, of: device, by: card_id, window: 1h}
  u: {agg: approx_distinct, of: device, by: card_id, window: 1h}
  f: {agg: approx_frequency, of: device, by: card_id, window: 1h}
  s: {agg: approx_seen, of: device, by: card_id, window: 1h}
  pair: {agg: count, by: [card_id, currency], window: 1h}"""
    async with running(rules(features, "[{id: r, when: amount > 1, action: review}]", DEVICE), redis_url) as engine:
        await engine.score_many([payment(at * 10 * SECOND, at % 3, device=f"device {at}") for at in range(250)])
        await engine.drain(5)
        erased = await engine.erase("card_id", "c")
        assert (erased.histories, erased.decisions) == (5, 250) and "feature pair" in erased.unreachable[0]
        assert [key[-8:] for key in await keys_of(engine) if key.startswith(engine.prefix + b"{")] == [b"}:erased"]
        records = [await engine.link.call("GET", key) for key in await keys_of(engine) if b":d:" in key]
        assert len(records) == 250 and not any(b'"c"' in record or b"device" in record for record in records)
        assert (await engine.decisions.search()).decisions == []
        assert await engine.reviews.count() == 0


async def test_a_block_takes_up_the_count_after_other_rules_have_written(redis_url):
    blocks = counting("{every: 4, within: 1h}")
    async with running(blocks, redis_url) as engine:
        await trace(engine, [0, 1])
        await engine.activate(counting("1h"))
        await trace(engine, [2, 3, 4])
        await engine.activate(blocks)
        assert await trace(engine, [5, 6, 7, 8]) == [2, 3, 4, 1]


async def test_feedback_reaches_a_feature_whose_removal_is_rolled_back(redis_url):
    standing = rules("""{n: {agg: count, by: card_id, where: 'status != "declined"', window: 1h}}""")
    async with running(standing, redis_url) as engine:
        first = await engine.score(payment())
        await engine.activate(counting("1h"))
        await engine.feedback({"id": first.id, "status": "declined"})
        await engine.activate(standing)
        assert await trace(engine, [1]) == [1]


async def test_feedback_through_a_worker_on_other_rules_reaches_the_features_of_both(redis_url):
    standing = rules("""{n: {agg: count, by: card_id, where: 'status != "declined"', window: 1h}}""")
    name = namespace()
    async with running(counting("1h"), redis_url, name) as old, running(standing, redis_url, name) as new:
        first = await new.score(payment())
        await new.drain(5)
        await old.feedback({"id": first.id, "status": "declined"})
        assert await trace(new, [1]) == [1]


async def test_side_keys_that_outlive_their_entity_are_not_taken_for_a_new_ones(redis_url):
    features = """
  d: {agg: distinct, of: device, by: card_id, window: 3m}
  s: {agg: sum, of: amount, by: card_id, window: 3m}"""

    async def life(engine, start):
        bodies = [payment(start + at * SECOND, at, device=f"d{at % 10}") for at in range(300)]
        return [answer.features for answer in await engine.score_many(bodies)]

    async with running(rules(features, more=DEVICE, late="1s"), redis_url) as engine:
        first = await life(engine, 0)
        await engine.link.call("DEL", *[key for key in await keys_of(engine) if key.endswith(b"}")])
        assert await life(engine, HOUR) == first


async def test_erasure_names_a_feature_that_keeps_the_value_in_another_role(redis_url):
    received = "{received: {agg: sum, of: amount, by: payee, lookup: card_id, window: 1d}}"
    async with running(rules(received, more="fields: {payee: string}"), redis_url) as engine:
        assert "feature received: it is kept under payee" in (await engine.erase("card_id", "c")).unreachable[0]
