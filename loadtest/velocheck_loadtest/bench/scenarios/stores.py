"""The other stores, each beside one Redis node."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle, product
from pathlib import Path
from typing import Any

import psutil
import uvloop
from redis import Redis, RedisError

from velocheck.engine import open_engine
from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.closed_loop import compare_rates, measure_rate
from velocheck_loadtest.bench.figures import Outcome, Target, ratios
from velocheck_loadtest.bench.lab import Lab, Store, batches, month_of_payments, preload, score_all
from velocheck_loadtest.bench.open_loop import P999, drive, latencies, summarise
from velocheck_loadtest.bench.sides import FRESH_ANSWER, RATE, Side, info
from velocheck_loadtest.bench.space import ENTITIES, KEYS, scan
from velocheck_loadtest.bench.workloads import Bodies
from velocheck_loadtest.processes import LOOPBACK, RunError, child, free_ports, private_server
from velocheck_rules import load
from velocheck_state.embedded.binaries import server_binaries

_NODE, _CLUSTER, _KVROCKS = "one Redis node", "three primaries", "Kvrocks"
_SLOTS = 16384
_REGIONS, _PARTIES = 10, ("card_id", "merchant_id")
_KVROCKS_CONF = Path(__file__).parents[4] / "docker" / "kvrocks.conf"


def start_kvrocks(lab: Lab, folder: Path) -> Store:
    if (binary := shutil.which("kvrocks")) is None or not _KVROCKS_CONF.exists():
        raise RunError("this needs a checkout, and kvrocks on PATH")
    return _start(lab, binary, "-c", shutil.copy(_KVROCKS_CONF, folder), "--dir", folder)


def kvrocks(lab: Lab) -> Outcome:
    """Apache Kvrocks against Redis, under the reference rules."""
    return _compare(lab, _KVROCKS, start_kvrocks(lab, lab.scratch()), 0.4)


def disk(lab: Lab) -> Outcome:
    """Latency on Kvrocks with 10,000,000 payments, whose files are not in the page cache."""
    events, rounds, seconds = lab.sized(10_000_000, 5_000), lab.sized(3, 1), lab.sized(30, 1)
    folder, cards = lab.scratch(), events // 10
    # These write the same histories as the reference rules do, and read far less.
    longest = {by: {"agg": "sum", "of": "amount", "by": f"{by}_id", "window": "30d"} for by in ("card", "merchant")}
    rules = [{"id": "r", "when": "card > merchant", "score": 1}]
    filling = load(lab.rule_file(workloads.reference() | {"features": longest, "rules": rules}))
    entities: dict[bytes, tuple[str, str]] = {}

    async def fill(store: Store) -> None:
        async with open_engine(filling, store.url, replay=True, remember=False) as engine:
            for batch in batches(month_of_payments(cards // _REGIONS, events // _REGIONS)):
                await score_all(engine, batch)
                named = {(field, body[field]) for body in batch for field in _PARTIES}
                entities.update((KEYS.entity_of(*pair), pair) for pair in named)

    with lab.apart():
        store = start_kvrocks(lab, folder)
        uvloop.run(fill(store))
        lab.say("copying")
        _copy_to_regions(store, entities)
    store = start_kvrocks(lab, folder)  # A new server has nothing in its own caches either.
    server = lab.stack.enter_context(private_server(workloads.REFERENCE, redis_url=store.url))
    regions = cycle(range(_REGIONS))

    def in_a_region(body: dict[str, Any]) -> dict[str, Any]:
        region = next(regions)
        return body | {field: _in_region(body[field], region) for field in _PARTIES}

    simulator = workloads.shoppers(cards // _REGIONS, 1000)
    bodies = Bodies(simulator, lab.sized(200_000, 5_000), lab.scratch() / "bodies", in_a_region)
    side, runs, resident = Side(server, bodies, FRESH_ANSWER), [], []
    for _ in range(rounds):
        _drop_from_page_cache(folder)
        runs.append(drive(side, 1000, seconds))
        resident.append(psutil.Process(info(store.redis, "server")["process_id"]).memory_info().rss / 1e6)
    row = {measure: [value] for measure, value in latencies(summarise(runs)).items()}
    row["tables, MB"] = [sum(table.stat().st_size for table in folder.rglob("*.sst")) / 1e6]
    return Outcome(
        f"{events:,} payments on {cards:,} cards over 30 days, whose decisions have expired. Then {rounds} rounds of "
        f"{seconds} s at 1,000 a second, before each of which the files are dropped from the page cache.",
        {_KVROCKS: row},
        [
            Target(f"p99.9 at 1,000 a second, Kvrocks with {events:,} payments", row.pop(P999), "ms", 50),
            Target(f"resident memory, Kvrocks with {events:,} payments", [max(resident)], "MB", 1000),
        ],
    )


def _in_region(name: str, region: int) -> str:
    return f"{name}-{region}" if region else name


def _copy_to_regions(store: Store, entities: dict[bytes, tuple[str, str]]) -> None:
    """Gives every other region cards and merchants of its own, with the same histories as the first."""
    for keys in batches(scan(store, ENTITIES + b"*")):
        pipeline = store.redis.pipeline(transaction=False)
        for key, region in product(keys, range(1, _REGIONS)):
            entity = key[: key.index(b"}") + 1]
            field, name = entities[entity]
            copy = KEYS.entity_of(field, _in_region(name, region)) + key.removeprefix(entity)
            pipeline.copy(key, copy)  # type: ignore[arg-type]
        if not all(pipeline.execute()):
            raise RunError("void: a key was not copied")


def _drop_from_page_cache(folder: Path) -> None:
    for path in folder.rglob("*"):
        with suppress(OSError), path.open("rb") as file:  # A compaction may delete it meanwhile.
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cluster(lab: Lab) -> Outcome:
    """A cluster of three primaries against one node, under the reference rules."""
    nodes: list[Store] = []
    for number, bus_port in enumerate(free_ports(3)):
        options = ("--appendonly", "yes", "--save", "", "--auto-aof-rewrite-min-size", "1gb", "--dir", lab.scratch())
        node = _start(lab, next(server_binaries()), *options, "--cluster-enabled", "yes", "--cluster-port", bus_port)
        _cluster(node, "ADDSLOTSRANGE", _SLOTS * number // 3, _SLOTS * (number + 1) // 3 - 1)
        for other in nodes:
            _cluster(other, "MEET", LOOPBACK, node.url.rpartition(":")[2], bus_port)
        nodes.append(node)
    _until(lambda: all(b"cluster_state:ok" in _cluster(node, "INFO") for node in nodes))
    return _compare(lab, _CLUSTER, nodes[0], 0.5)


def _compare(lab: Lab, name: str, store: Store, least: float) -> Outcome:
    events, rounds, sides = lab.sized(50_000, 1_000), lab.sized(11, 1), {}
    for side, each in ((_NODE, lab.store()), (name, store)):
        preload(workloads.REFERENCE, each, month_of_payments(workloads.CARDS, events))
        server = lab.stack.enter_context(private_server(workloads.REFERENCE, redis_url=each.url))
        sides[side] = Side(server, lab.bodies(), FRESH_ANSWER)
        measure_rate(sides[side], 1)  # This warms it up.
    table = compare_rates(sides, rounds, 1)
    target = Target(f"rate, {name} against {_NODE}", ratios(table, RATE, name, _NODE), "x", least, at_least=True)
    return Outcome(f"{rounds} rounds of 1 s, after {events:,} payments over 30 days.", table, [target])


def _start(lab: Lab, *command: object) -> Store:
    [port] = free_ports(1)
    lab.stack.enter_context(child([*command, "--bind", LOOPBACK, "--port", port], stdout=subprocess.DEVNULL))
    redis = lab.stack.enter_context(Redis(LOOPBACK, port, protocol=2))
    _until(redis.ping)
    return Store(f"redis://{LOOPBACK}:{port}", redis)


def _cluster(node: Store, *arguments: object) -> Any:
    return node.redis.execute_command("CLUSTER", *arguments)  # type: ignore[no-untyped-call]


def _until(is_ready: Callable[[], object]) -> None:
    for _ in range(600):
        with suppress(RedisError):
            if is_ready():
                return
        time.sleep(0.05)
    raise RunError("a server did not become ready")
