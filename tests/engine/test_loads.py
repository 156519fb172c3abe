"""A file is written a key at a time, and leaves what scoring each of its events would have."""

import random

import pytest

from support.engines import HOUR, SECOND, payment, rules, running

RULESET = rules(
    """
  n: {agg: count, by: card_id, window: 6h}
  total: {agg: sum, of: amount, by: merchant_id, window: 20m}
  most: {agg: max, of: amount, by: merchant_id, window: 3h}
  devices: {agg: distinct, of: device, by: merchant_id, window: 90m}
  hourly: {agg: distinct, of: device, by: card_id, window: {tumbling: 2h}}
  opening: {agg: first, of: device, by: merchant_id, window: 2h}
  recent: {agg: sum, of: amount, by: card_id, window: {last: 70, within: 6h}}
  block: {agg: sum, of: amount, by: card_id, window: {every: 7, within: 1h}}
  unique: {agg: approx_distinct, of: device, by: card_id, window: 8h}
  uses: {agg: approx_frequency, of: device, by: merchant_id, window: 8h}
  since: {agg: first_seen, by: card_id, forget_after: 30d}
  declined: {agg: count, by: merchant_id, where: status == "declined", window: 2h}
  standing: {agg: sum, of: amount, by: card_id, where: status != "declined", window: 2h}
""",
    more="fields: {device: string}",
    late="10m",
)


@pytest.mark.parametrize("order", [pytest.param("oldest first", marks=pytest.mark.slow), "newest first"])
async def test_loads_leave_what_scoring_would_have(any_redis_url, order):
    rng = random.Random(5)
    bodies = []
    at = 0
    for _ in range(720):
        at += rng.choice([0, 1, 20 * SECOND, 70 * SECOND])
        device = rng.choice(["d", "a device with a long name "]) + str(rng.randrange(60))
        card = rng.choice(["busy", "busy", f"c{rng.randrange(20)}"])
        bodies.append(payment(at, rng.choice([rng.randrange(100), "0.125", 10**12]), card_id=card, device=device))
    past = [(body, {"status": "declined"} if rng.random() < 0.3 else {}) for body in bodies[:680]]
    later = [*bodies[680:], payment(at + HOUR, card_id="busy", device="d1")]
    async with running(RULESET, any_redis_url) as always:
        await always.score_many([body for body, _ in past])
        for body, facts in past:
            if facts:
                await always.feedback({"id": body["id"], **facts})
        expected = await always.score_many(later)
    cuts = [at for at in range(1, 680) if past[at][0]["timestamp"] > past[at - 1][0]["timestamp"]][::170]
    loads = [past[start:end] for start, end in zip([0, *cuts], [*cuts, 680], strict=True)]
    async with running(RULESET, any_redis_url) as engine:
        for load in loads if order == "oldest first" else loads[::-1]:
            await engine.backfill().give(load)
        assert not any(await engine.backfill().give(past[-100:]))
        answers = await engine.score_many(later)
    assert [each.features for each in answers] == [each.features for each in expected]
