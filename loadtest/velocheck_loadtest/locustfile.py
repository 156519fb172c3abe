"""Open-loop load on velocheck. `velocheck loadtest` runs this file, and so can plain Locust:

    locust -f locustfile.py --headless --host http://127.0.0.1:8000 --rate 1000 --run-time 60s

A Locust user here is a stream of `--rate` requests a second, which go out when due whether or not earlier ones have
been answered. Latency counts from when a request was due, in Locust's own statistics too.
"""

import gc
import inspect
import itertools
import os
import random
import sys
import time
from argparse import ArgumentTypeError
from decimal import Decimal
from pathlib import Path
from typing import Any

import gevent
import msgspec
from gevent.pool import Group
from gevent.queue import SimpleQueue
from locust import User, events, task
from locust.env import Environment
from locust.exception import StopUser
from locust.runners import MasterRunner

from velocheck_loadtest import wording
from velocheck_loadtest.results import DEGRADED, MISSES_ONE_IN, Recorder, is_held
from velocheck_loadtest.senders import TIMED_OUT, Failure, HttpSender, Sender
from velocheck_loadtest.traffic import Traffic
from velocheck_rules import parse_duration

_MOST_IN_FLIGHT = 200  # Further requests wait their turn, and the wait counts in their latency.
_SHORTEST_TIMEOUT_S = 10.0
_PROBES = 3
_SETTLED_LAG_MS = 1000
_SETTLING_S = 60
_REPORTS = [{"status": "approved"}] * 17 + [{"status": "declined"}] * 2 + [{"fraud": True}]
_read_traffic = msgspec.json.Decoder(Traffic, float_hook=Decimal).decode


class _Run:
    """What the users of one test share."""

    def __init__(self, options: Any) -> None:
        self.recorder = Recorder(options.slo_p999 / 1000)
        self.timeout_s = max(_SHORTEST_TIMEOUT_S, 2 * options.slo_p999 / 1000)
        self.rate = 0.0
        self.started = self.started_cpu = 0.0
        self.refusal: str | None = None
        self.archive_lag_ms: float | None = None
        self.senders: list[Sender] = []
        self.of_workers: dict[str, tuple[int, int]] = {}
        """On a master, each worker's requests and misses."""

    def join(self, rate: float) -> None:
        if not self.rate:
            # Locust calls this to stop a test. The first call is slow, so it is made before any request is due.
            inspect.stack()
            # A full collection would stop the generator for tens of milliseconds. Young ones are brief.
            gc.collect()
            gc.freeze()
            gc.set_threshold(700, 10, 1_000_000_000)
            self.started = time.monotonic()
            self.started_cpu = time.process_time()
        self.rate += rate


class Payments(User):
    host = "http://127.0.0.1:8000"
    run_state: _Run

    def on_start(self) -> None:
        self._options: Any = self.environment.parsed_options
        self._traffic = _read_traffic(Path(self._options.traffic).read_bytes()) if self._options.traffic else Traffic()
        self._transactions = self._traffic.run(self._options.rate)
        # The greenlets that send stay for the whole run, which is cheaper than starting one for each request.
        self._sending = Group()
        self._due: SimpleQueue[float | None] = SimpleQueue()
        self._unanswered = 0
        self._reporting = Group()
        self._sender = self._connect()
        self.run_state.senders.append(self._sender)

    @task
    def pay(self) -> None:
        self.run_state.refusal = self._probe()
        if self.run_state.refusal is None:
            self._let_archive_settle()
            self.run_state.join(self._options.rate)
            self._pace()
            self.on_stop()
            self.run_state.archive_lag_ms = self._sender.archive_lag_ms()
        gevent.spawn(self.environment.runner.quit)
        raise StopUser

    def on_stop(self) -> None:
        """Requests still unanswered are the slowest of the run, so they are waited for."""
        for _ in range(len(self._sending)):
            self._due.put(None)
        self._sending.join()
        self._reporting.join()

    def _connect(self) -> Sender:
        api_key = os.environ.get("VELOCHECK_API_KEY")
        if not self._options.grpc:
            return HttpSender(self.host, api_key)
        from grpc.experimental.gevent import init_gevent

        from velocheck_loadtest.grpc_sender import GrpcSender

        init_gevent()
        return GrpcSender(self.host, api_key, as_json=self._traffic.payloads is not None)

    def _probe(self) -> str | None:
        """Why no run is worth starting, such as a wrong address or key."""
        for _ in range(_PROBES):
            failure = self._sender.send(*next(self._transactions), self.run_state.timeout_s)
            if failure is None or failure.cause == DEGRADED:
                return None
            gevent.sleep(0.3)
        return f"{self.host} did not score a first transaction: {failure}"

    def _let_archive_settle(self) -> None:
        """The backlog of `--warm` or of an earlier run would count against this one."""
        give_up = time.monotonic() + _SETTLING_S
        while (self._sender.archive_lag_ms() or 0) > _SETTLED_LAG_MS and time.monotonic() < give_up:
            gevent.sleep(0.5)

    def _pace(self) -> None:
        recorder = self.run_state.recorder
        rate = self._options.rate
        count = self._options.requests
        start = time.monotonic()
        for serial in range(count) if count else itertools.count():
            due = start + serial / rate
            while (now := time.monotonic()) < due:
                gevent.sleep(due - now)
            recorder.noticed(now - due)
            self._unanswered += 1
            self._due.put(due)
            if len(self._sending) < min(self._unanswered, _MOST_IN_FLIGHT):
                self._sending.spawn(self._send_those_due)
            if serial % _MOST_IN_FLIGHT == 0:
                if self._options.stop_once_missed and recorder.misses > count // MISSES_ONE_IN:
                    break
                # A pacer that is behind never sleeps in the loop above, so it yields here to let requests go out.
                gevent.sleep(0)

    def _send_those_due(self) -> None:
        run = self.run_state
        while (due := self._due.get()) is not None:
            left_s = due + run.timeout_s - time.monotonic()
            payment_id, body = next(self._transactions)
            failure = self._sender.send(payment_id, body, left_s) if left_s > 0 else Failure(TIMED_OUT)
            latency_s = time.monotonic() - due
            self._unanswered -= 1
            cause = failure.cause if failure else None
            run.recorder.finished(due - run.started, latency_s, cause)
            if not self._options.traffic:  # `velocheck loadtest` shows none of Locust's own statistics.
                self.environment.events.request.fire(
                    request_type="gRPC" if self._options.grpc else "POST",
                    name="score",
                    response_time=latency_s * 1000,
                    response_length=0,
                    exception=cause,
                    context={},
                )
            if not failure and random.random() < self._options.feedback:
                self._reporting.spawn(self._report, payment_id)

    def _report(self, payment_id: str) -> None:
        start = time.monotonic()
        feedback = {"id": payment_id, **random.choice(_REPORTS)}
        failed = len(self._reporting) > _MOST_IN_FLIGHT or self._sender.report(feedback, self.run_state.timeout_s)
        self.run_state.recorder.reported(time.monotonic() - start, bool(failed))


def _rate(text: str) -> float:
    if not 0 < float(text) <= 1_000_000:
        raise ArgumentTypeError("expected a rate above 0 and up to 1,000,000")
    return float(text)


def _add_options(parser: Any) -> None:
    parser.add_argument("--rate", type=_rate, default=1000.0, help="Requests a second, for each user")
    parser.add_argument("--requests", type=int, default=0, help="Stop once a user has sent this many (0: no limit)")
    parser.add_argument(
        "--slo-p999", type=parse_duration, default="250ms", include_in_web_ui=False, help="The limit on p99.9"
    )
    parser.add_argument("--stop-once-missed", action="store_true", help="Stop once --requests cannot hold the SLO")
    parser.add_argument("--grpc", action="store_true", default=False, help="The host is velocheck's gRPC port")
    parser.add_argument("--feedback", type=float, default=0.0, help="The share of payments that get a report")
    parser.add_argument("--traffic", default="", include_in_web_ui=False, help="What `velocheck loadtest` has prepared")
    parser.add_argument("--result-file", default="", include_in_web_ui=False, help="Write the result there as JSON")


def _set_clock(**_: Any) -> None:
    """gevent's clock stood still during the imports, and their time would come off `--run-time`."""
    gevent.get_hub().loop.update_now()


def _start(environment: Environment, **_: Any) -> None:
    Payments.run_state = _Run(environment.parsed_options)


def _tell_master(data: dict[str, Any], **_: Any) -> None:
    if run := getattr(Payments, "run_state", None):
        data["velocheck"] = run.recorder.so_far()


def _hear_worker(client_id: str, data: dict[str, Any], **_: Any) -> None:
    if "velocheck" in data:
        Payments.run_state.of_workers[client_id] = data["velocheck"]


def _judge_workers(environment: Environment, run: _Run) -> None:
    requests = sum(each for each, _ in run.of_workers.values())
    misses = sum(each for _, each in run.of_workers.values())
    held = is_held(requests, misses)
    print(f"SLO {wording.OUTCOMES[held]} over all workers ({misses:,} misses in {requests:,} requests)")
    environment.process_exit_code = 0 if held else 1


def _judge(environment: Environment, **_: Any) -> None:
    run = getattr(Payments, "run_state", None)
    if run is None:
        return
    if isinstance(environment.runner, MasterRunner):
        _judge_workers(environment, run)
        return
    options: Any = environment.parsed_options
    environment.process_exit_code = 1
    if not run.recorder.requests:
        print(run.refusal or "The run ended before any request was sent", file=sys.stderr)
        return
    result = run.recorder.result(run.rate, (time.process_time() - run.started_cpu) / (time.monotonic() - run.started))
    unanswered = [each.null_features for each in run.senders if each.null_features is not None]
    result.null_features = sorted(set.intersection(*unanswered)) if unanswered else []
    result.archive_lag_ms = run.archive_lag_ms
    if options.result_file:
        Path(options.result_file).write_bytes(msgspec.json.encode(result))
    print(wording.summary(result, wording.verdict(result)))
    if result.slo_held:
        environment.process_exit_code = 0


_hooks: Any = events
_hooks.init_command_line_parser.add_listener(_add_options)
_hooks.init.add_listener(_set_clock)
_hooks.test_start.add_listener(_start)
_hooks.report_to_master.add_listener(_tell_master)
_hooks.worker_report.add_listener(_hear_worker)
_hooks.quitting.add_listener(_judge)
