"""Child processes that end with their `with` block, and a private velocheck server made of one."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"
_START_S = 120
_STOP_S = 20


class RunError(Exception):
    """No measurement could be made, or none that can be trusted."""


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    grpc_port: int = 0


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def unwind_on_termination() -> None:
    """Makes SIGTERM and SIGHUP leave `with` blocks, as Ctrl-C does, so that no child is left behind."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))


@contextmanager
def child(
    command: Sequence[object], env: Mapping[str, str] | None = None, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """The child inherits no setting of velocheck or Locust: one could point a private server at a real Redis."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("VELOCHECK_", "LOCUST_"))}
    options.setdefault("stdin", subprocess.DEVNULL)
    arguments = [str(part) for part in command]
    with subprocess.Popen(arguments, env={**inherited, **(env or {})}, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_S)
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def http_child(command: Sequence[object], port: int, ready: str, env: Mapping[str, str] | None = None) -> Iterator[int]:
    """Runs a server in an empty folder until `ready` gets 200 on `port`, and gives its process id."""
    with tempfile.TemporaryDirectory(prefix="velocheck-") as folder:
        log = Path(folder, "log")
        with log.open("wb") as sink, child(command, env, cwd=folder, stdout=sink, stderr=sink) as process:
            deadline = time.monotonic() + _START_S
            while not is_ready(port, ready):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RunError(f"the server did not start:\n{log.read_text(errors='replace')[-4000:].strip()}")
                time.sleep(0.05)
            yield process.pid


@contextmanager
def private_server(
    rules: Path, *, grpc: bool = False, env: Mapping[str, str] | None = None, module: str = "velocheck"
) -> Iterator[Server]:
    """`velocheck serve` on loopback, with every default that `env` leaves. Its data folder is thrown away."""
    port, grpc_port = free_ports(2)
    command = [sys.executable, "-m", module, "serve", "--rules", rules.absolute(), "--port", port]
    variables = {"VELOCHECK_GRPC_PORT": str(grpc_port if grpc else 0), **(env or {})}
    with http_child(command, port, "/readyz", variables) as pid:
        yield Server(pid, port, grpc_port if grpc else 0)


def is_ready(port: int, path: str) -> bool:
    with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=5)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
