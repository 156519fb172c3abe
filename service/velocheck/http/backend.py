"""What the routes of one worker work with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from fastapi import FastAPI, Request

from velocheck.access import Role
from velocheck.engine import Engine


class Gatekeeper(Protocol):
    def check(self, headers: Mapping[bytes, bytes], needed: Role) -> None: ...


class Meters(Protocol):
    def shed(self) -> None: ...

    def refused(self, status: int) -> None: ...

    def render(self) -> bytes: ...


@dataclass
class Backend:
    """`reload_error` says why the rule files are broken, if they are. `stopping` is true once shutdown has begun."""

    engine: Engine
    gate: Gatekeeper
    metrics: Meters
    reload_error: Callable[[], str | None]
    stopping: Callable[[], bool]
    open_batches: int = 0

    def attach(self, app: FastAPI) -> None:
        """The app is built once, before the workers are forked, and each then attaches its own backend."""
        app.state.backend = self


def attached_to(app: FastAPI) -> Backend:
    backend: Backend = app.state.backend
    return backend


def backend_of(request: Request) -> Backend:
    return attached_to(request.app)
