"""A rolling deploy: two servers behind nginx are replaced in turn, while payments keep coming."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from velocheck_loadtest.bench.open_loop import Generator, Run
from velocheck_loadtest.bench.sides import FRESH_ANSWER
from velocheck_loadtest.processes import LOOPBACK, RunError, free_ports, http_child, is_ready
from velocheck_loadtest.wire import Post

COUNTER = {"payments": {"agg": "count", "by": [], "window": "1h"}}
"""The rules must have this feature, which shows a payment that was lost or doubled."""
NOTICE_S = 2.0
"""How long the load balancer takes to act on a change in a server's readiness."""
_STEADY_S, _PATIENCE_S = 1.0, 120.0

# This nginx has no health checks of its own, so a file tells it that a server is out. It retries nothing.
_NGINX = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  keepalive_requests 1000000;
  upstream a { server 127.0.0.1:%(a)d max_fails=0; keepalive 64; }
  upstream b { server 127.0.0.1:%(b)d max_fails=0; keepalive 64; }
  split_clients $request_id $first { 50%% a; * b; }
  map $first $other { a b; b a; }
  server {
    listen 127.0.0.1:%(port)d;
    location / {
      set $server $first;
      if (-f "%(folder)s/$first-is-out") { set $server $other; }
      proxy_pass http://$server;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_set_header Host $http_host;
      proxy_next_upstream off;
    }
  }
}
"""


class Rolled(NamedTuple):
    run: Run
    counted: int


def find_nginx() -> str | None:
    return shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


def roll(folder: Path, serve: list[object], bodies: Iterator[bytes], rate: float) -> Rolled:
    """`serve` is the options of both servers. `folder` is an empty one for nginx."""
    if (nginx := find_nginx()) is None:
        raise RunError("nginx is not installed")
    port, *own = free_ports(3)
    with ExitStack() as stack:
        servers = [_Server(folder / f"{name}-is-out", at, serve) for name, at in zip("ab", own, strict=True)]
        for server in servers:
            stack.callback(server.running.close)
            server.start()
        (folder / "nginx.conf").write_text(_NGINX % {"a": own[0], "b": own[1], "port": port, "folder": folder})
        stack.enter_context(http_child([nginx, "-e", "stderr", "-p", folder, "-c", "nginx.conf"], port, "/readyz"))
        generator = Generator(port, map(Post(f"{LOOPBACK}:{port}", "/v1/score"), bodies), FRESH_ANSWER)
        with ThreadPoolExecutor(1) as thread:
            deploy = thread.submit(_replace_in_turn, servers)
            deploy.add_done_callback(lambda _: generator.enough.set())
            run = generator.run(rate, 5 * _PATIENCE_S)
        deploy.result()
        last = httpx.post(
            f"http://{LOOPBACK}:{port}/v1/score",
            content=next(bodies),
            headers={"Content-Type": "application/json"},
            trust_env=False,
            timeout=_PATIENCE_S,
        )
        return Rolled(run, last.json()["features"]["payments"] - 1)


class _Server:
    def __init__(self, out: Path, port: int, options: list[object]) -> None:
        self._out, self._port = out, port
        self._command = [sys.executable, "-m", "velocheck", "serve", "--port", port, "--grpc-port", 0, *options]
        self.running = ExitStack()

    def start(self) -> None:
        self._process = psutil.Process(self.running.enter_context(http_child(self._command, self._port, "/readyz")))

    def replace(self) -> None:
        self._process.send_signal(signal.SIGTERM)
        _wait_until(lambda: not is_ready(self._port, "/readyz"))
        time.sleep(NOTICE_S)
        self._out.touch()
        _wait_until(lambda: self._process.status() == psutil.STATUS_ZOMBIE)
        self.running.close()
        self.start()
        time.sleep(NOTICE_S)
        self._out.unlink()


def _replace_in_turn(servers: list[_Server]) -> None:
    for server in servers:
        time.sleep(_STEADY_S)
        server.replace()
    time.sleep(_STEADY_S)


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise RunError("void: a server did not stop")
        time.sleep(0.05)
