"""The bare program is a fair yardstick only while it gives velocheck's values."""

import json
import sys
from decimal import Decimal

import httpx
import uvloop

from velocheck.answers import to_json
from velocheck.engine import open_engine
from velocheck.times import now_ms
from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.peers import bare
from velocheck_loadtest.processes import free_ports, http_child
from velocheck_rules import DAY_MS, format_time, load, parse_duration
from velocheck_state.embedded import EmbeddedRedis


def payments_in_order():
    """Bursts and pauses, with payments at each window's edge and a millisecond to either side of it."""
    start_ms = now_ms() - 70 * DAY_MS
    edges = [parse_duration(window) + off for window in workloads.WINDOWS for off in (-1, 0, 1)]
    offsets = sorted([0, 0, *edges, *range(1000, 40_000, 1000), *range(7, 69 * DAY_MS, DAY_MS // 5)])
    return [
        {
            "id": f"t{serial}",
            "timestamp": format_time(start_ms + offset),
            "card_id": f"c{serial * serial % 7}",
            "merchant_id": "m",
            "amount": Decimal(serial * 7919 % 20_000 - 500) / 100,
        }
        for serial, offset in enumerate(offsets)
    ]


def test_the_bare_program_gives_the_values_of_the_reference_rules():
    payments = payments_in_order()
    bodies = [to_json(payment) for payment in payments]
    [port] = free_ports(1)

    async def score(url):
        async with open_engine(load(workloads.REFERENCE), url) as engine:
            return [dict((await engine.score(payment)).features) for payment in payments]

    with EmbeddedRedis(None) as store:
        expected = uvloop.run(score(store.url))
        answers = uvloop.run(bare.count_all(store.url, bodies[:-20]))
        with (
            http_child([sys.executable, "-m", bare.__name__, port, store.url], port, "/"),
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
        ):
            answers += [client.post("/v1/score", content=body).content for body in bodies[-20:]]
    assert len(expected[-1]) == 20
    assert [json.loads(answer, parse_float=Decimal) for answer in answers] == [
        {"id": payment["id"], "features": features} for payment, features in zip(payments, expected, strict=True)
    ]
