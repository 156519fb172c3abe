"""Fills a server's history before a load test."""

import time
from collections.abc import Callable
from itertools import islice

from velocheck.answers import to_json
from velocheck.inputs import MAX_BATCH_BYTES
from velocheck_loadtest.processes import RunError
from velocheck_loadtest.senders import HttpSender, Sender
from velocheck_loadtest.trials import Plan

_BATCH, _TIMEOUT_S, _TRIES = 250, 60.0, 30
_BUSY = ("HTTP 503", "gRPC UNAVAILABLE")


def warm(plan: Plan, length_ms: int, advance: Callable[[int], None]) -> None:
    """Sends the traffic's history in batches, oldest first."""
    sender: Sender = HttpSender(plan.url, plan.api_key)
    payloads, history = plan.traffic.payloads, plan.traffic.history(length_ms)
    if plan.grpc:
        from velocheck_loadtest.grpc_sender import GrpcSender

        sender = GrpcSender(plan.url, plan.api_key, as_json=payloads is not None)
    largest = max(len(to_json(body)) for body in payloads.bodies) if payloads else 0
    size = min(_BATCH, MAX_BATCH_BYTES // (largest + 1024))
    while batch := list(islice(history, size)):
        for tries in range(1, _TRIES + 1):
            if (failure := sender.send_many(batch, _TIMEOUT_S)) is None:
                break
            if failure.cause not in _BUSY or tries == _TRIES:
                raise RunError(f"{plan.url} did not take the history: {failure}")
            time.sleep(1)
        advance(len(batch))
