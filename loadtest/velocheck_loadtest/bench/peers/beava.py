"""beava, a feature server in Rust with bucketed windows: a push and then a read for each event."""

import http.client
import ipaddress
import itertools
import random
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import msgspec

from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.closed_loop import run_wrk
from velocheck_loadtest.bench.figures import RATE
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.open_loop import Generator, Run
from velocheck_loadtest.bench.serving import serve
from velocheck_loadtest.bench.sides import Side, family
from velocheck_loadtest.processes import LOOPBACK, RunError, Server, free_ports, http_child
from velocheck_loadtest.wire import Post

_ENTITIES = ("card", "merchant")
_SHORT_S = 4
_SHORT = f"{_SHORT_S}s"
_CLOCK_SLACK_S = 0.002  # Each server cuts both ends of a window to the millisecond.


class Beava:
    """The reference rules' 20 windows. A payment's two requests are written together, and take one round trip."""

    def __init__(self, lab: Lab) -> None:
        self._side = Side(_start(lab, workloads.WINDOWS), lab.regulars, b"")
        self._port = self._side.server.port
        push = Post(f"{LOOPBACK}:{self._port}", "/push")
        read = Post(f"{LOOPBACK}:{self._port}", "/batch_get")
        encode = msgspec.json.encode
        self._pairs = [push(encode(_push(body))) + read(encode(_read(body))) for body in lab.regulars.transactions]
        self._file = lab.scratch() / "requests"
        self._file.write_bytes(b"".join(pair.replace(b"\r\n", b"\t") + b"\n" for pair in self._pairs))

    def measure_rate(self) -> dict[str, float]:
        with self._side.metered() as cost:
            run = run_wrk(self._port, 1, self._file, b"", skip=self._side.sent, whole=True)
            self._side.sent += run.answers // 2
        _require_loopback(self._side.server.pid)
        return {RATE: run.answers / 2 / run.seconds, **cost}

    def drive(self, rate: float, seconds: float) -> Run:
        return Generator(self._port, itertools.cycle(self._pairs), b'"merchant_sum_30d"', replies=2).run(rate, seconds)


def _start(lab: Lab, windows: Iterable[str]) -> Server:
    program = lab.peers.absolute() / "bin" / "beava"
    if not program.exists():
        remedy = f"uv venv {lab.peers} && uv pip install -p {lab.peers} beava==0.0.6"
        raise RunError(f"there is no {program}; install it with `{remedy}`")
    port, tcp, admin = free_ports(3)
    command = [program, "--http-addr", f"{LOOPBACK}:{port}", "--tcp-addr", f"{LOOPBACK}:{tcp}"]
    env = {"BEAVA_ADMIN_ADDR": f"{LOOPBACK}:{admin}", "BEAVA_LOG_LEVEL": "warn"}
    pid = lab.keep(http_child([*command, "--data-dir", lab.scratch()], port, "/ready", env))
    _require_loopback(pid)
    fields = {"card_id": "str", "merchant_id": "str", "amount": "f64"}
    event = {"kind": "event", "name": "Payment", "schema": {"fields": fields, "optional_fields": []}}
    _client(lab, port)("/register", {"nodes": [event, *(_table(entity, windows) for entity in _ENTITIES)]})
    return Server(pid, port)


def _require_loopback(pid: int) -> None:
    """Refuses a peer that, just now, listens on or is connected to anything else."""
    for process in family(pid):
        for connection in process.net_connections("inet"):
            for end in filter(None, (connection.laddr, connection.raddr)):
                if not ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback:
                    raise RunError(f"{process.name()} has a socket on {end.ip} port {end.port}, which is not loopback")


def _table(entity: str, windows: Iterable[str]) -> dict[str, Any]:
    """What beava's Python SDK registers for a `group_by(...).agg(...)`."""
    key = f"{entity}_id"
    aggregates: dict[str, Any] = {}
    fields = {key: "str"}
    for window in windows:
        aggregates[f"{entity}_count_{window}"] = {"op": "count", "params": {"window": window}}
        aggregates[f"{entity}_sum_{window}"] = {"op": "sum", "params": {"field": "amount", "window": window}}
        fields |= {f"{entity}_count_{window}": "i64", f"{entity}_sum_{window}": "f64"}
    return {
        "kind": "derivation",
        "name": entity.title(),
        "output_kind": "table",
        "upstreams": ["Payment"],
        "ops": [{"op": "group_by", "keys": [key], "agg": aggregates}],
        "schema": {"fields": fields, "optional_fields": []},
        "table_primary_key": [key],
    }


def _push(body: dict[str, Any]) -> dict[str, Any]:
    return {"event": "Payment", "data": body}


def _read(body: dict[str, Any]) -> dict[str, Any]:
    return {"requests": [{"table": entity.title(), "key": body[f"{entity}_id"]} for entity in _ENTITIES]}


def _client(lab: Lab, port: int) -> Callable[[str, object], Any]:
    connection = lab.keep(closing(http.client.HTTPConnection(LOOPBACK, port, timeout=30)))

    def post(path: str, body: object) -> Any:
        connection.request("POST", path, msgspec.json.encode(body), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        if reply.status != 200:
            raise RunError(f"void: {path} answered {reply.status}: {reply.read()!r}")
        return msgspec.json.decode(reply.read())

    return post


def inexact_shares(lab: Lab) -> dict[str, float]:
    """The share of wrong counts from velocheck and from beava.

    beava counts by its own clock, so this runs in real time on a short window.

    A server stamps an event somewhere between its sending and its answer. A count is inexact only if no such
    stamps could give it.
    """
    theirs = _client(lab, _start(lab, [_SHORT]).port)
    ours = _client(lab, serve(lab, rules=lab.rule_file(workloads.counts_and_sums(_ENTITIES, [_SHORT]))).server.port)

    def count_theirs(body: dict[str, Any]) -> Any:
        theirs("/push", _push(body))
        return theirs("/batch_get", _read(body))["results"][0]

    def count_ours(body: dict[str, Any]) -> Any:
        return ours("/v1/score", {"id": str(time.time_ns()), **body})["features"]

    sides = {"velocheck": count_ours, "beava": count_theirs}
    times: defaultdict[tuple[str, str], tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    inexact: dict[str, list[bool]] = {name: [] for name in sides}
    chance = random.Random(1)
    start = time.time()
    while time.time() < start + _SHORT_S + lab.sized(2 * _SHORT_S, 1):
        card = f"card-{chance.randrange(20)}"
        for name, features in sides.items():
            sent, answered = times[name, card]
            sent.append(time.time())
            count = features({"card_id": card, "merchant_id": "m", "amount": 1.0})[f"card_count_{_SHORT}"]
            answered.append(time.time())
            least = len(sent) - bisect_right(sent, answered[-1] - _SHORT_S + _CLOCK_SLACK_S)
            most = len(sent) - bisect_right(answered, sent[-1] - _SHORT_S - _CLOCK_SLACK_S)
            if sent[-1] > start + _SHORT_S:
                inexact[name].append(not least <= count <= most)
        time.sleep(chance.expovariate(200))
    return {name: sum(judged) / len(judged) for name, judged in inexact.items()}
