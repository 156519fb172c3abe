"""Packing a run loses nothing, whatever its events are and however they join it."""

import random
import struct

import pytest

from support.links import linked
from velocheck_state import scripts
from velocheck_state.link import Script

BODY = """
local runs, h = require('runs'), {}
local events = ARGV[1]
runs.set_run(h, '')
for at = 2, #ARGV do
  local t, order, id_low, id_high, low, high = struct.unpack('<i8i8I4I4I4i4', events, 32 * ARGV[at] + 1)
  runs.add_event(h, runs.upto(h.run, t, order), t, order, id_low, id_high, low, high)
end
local i = math.floor(h.in_head / 3)
return {runs.events_of(h.run), runs.values_of(h.run, i, 64), #runs.pack_run(events), runs.sum_of(h.run, i, h.in_head)}
"""
GROW = Script("\n".join([scripts._library(BODY, kvrocks=False), BODY]))
NOW = 1_800_000_000_000


def any_events(rng):
    start, span = rng.choice([NOW, -62 * 10**12, 0]), rng.choice([1, 300, 2**16, 2**33, 3 * 10**14])
    edge, scale = rng.choice([0, 1, 127, 2**15, 2**33, 2**39, 2**53, 2**56]), rng.choice([1, 100])
    live, whole_ids = start == NOW and span < 2**34 and rng.random() < 0.7, rng.choice([0, 0.1, 1])
    events = {}
    for _ in range(rng.choice([1, 2, 5, 64])):
        t = start + rng.randrange(span)
        order = t * 1000 + rng.randrange(70_000) if live else rng.randrange(rng.choice([100, 2**48, 2**51]))
        digest = rng.randbytes(8) if rng.random() < whole_ids else bytes(4) + rng.randbytes(4)
        value = rng.choice([edge, -edge, edge - 1, rng.randint(-edge, edge)]) * scale
        events[t, order] = (t, order, digest, rng.choice([value] * 99 + [2**63 - 1, -(2**63)]))
    return sorted(events.values())


async def grow(link, events, order):
    whole = b"".join(struct.pack("<qq8sq", *event) for event in events)
    return whole, await link.run(GROW, [], [whole, *order])


@pytest.mark.parametrize("seed", range(3))
async def test_a_run_gives_back_its_events_values_and_sums(redis_url, seed):
    rng = random.Random(seed)
    async with linked(redis_url) as link:
        for _ in range(300):
            events = any_events(rng)
            order = rng.choice([range(len(events)), rng.sample(range(len(events)), len(events))])
            whole, (given, values, _, low, high) = await grow(link, events, order)
            wanted = [event[3] for event in events[len(events) // 3 :]]
            assert (given, values, low + (high << 42)) == (whole, struct.pack(f"<{len(wanted)}q", *wanted), sum(wanted))


async def test_a_month_of_live_payments_takes_fourteen_bytes_each(redis_url):
    times = range(NOW, NOW + 30 * 86_400_000, 86_400_000)
    events = [(t, t * 1000 + at * 50_000, bytes(4) + b"abcd", 499_900) for at, t in enumerate(times)]
    async with linked(redis_url) as link:
        _, (_, _, size, *_) = await grow(link, events, range(30))
    assert size == 17 + 30 * 14
