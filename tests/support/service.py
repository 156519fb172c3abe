"""Starts a real `velocheck serve` on free loopback ports, and talks to it as a client would."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from decimal import Decimal
from pathlib import Path

import httpx

from support.redis_servers import free_port
from velocheck_state.windows.straight import SWITCH

VELOCHECK = [sys.executable, "-m", "velocheck"]


def fresh(prefix="x"):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def payment(**fields):
    """A valid transaction with a new id, card and merchant, unless `fields` gives them."""
    return {"id": fresh("t"), "card_id": fresh("c"), "merchant_id": fresh("m"), "amount": 1, **fields}


def environment(**variables):
    """Few tests need an fsync before each answer. Those that want the default give `VELOCHECK_FSYNC` empty."""
    inherited = {
        name: value for name, value in os.environ.items() if name == SWITCH or not name.startswith("VELOCHECK_")
    }
    return inherited | {"VELOCHECK_FSYNC": "everysec"} | variables


def velocheck(*args, env=None, timeout=120, **options):
    """Run a command to its end."""
    command = [*VELOCHECK, *map(str, args)]
    return subprocess.run(
        command, capture_output=True, text=True, env=environment(**env or {}), timeout=timeout, **options
    )


def eventually(condition, timeout=60):
    """Wait until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.05)
    return result


def with_hangup(handler):
    """The command, inheriting this handling of SIGHUP. `preexec_fn` is not safe beside the threads of other tests."""
    setting = f"signal.signal(signal.SIGHUP, signal.{handler.name})"
    script = f"import os, signal, sys; {setting}; os.execv(sys.argv[1], sys.argv[1:])"
    return [sys.executable, "-c", script, *VELOCHECK]


class Service:
    """A server over `rules` (YAML text, or a path), with `files` beside the rule file.

    Without `--redis` among the flags it has an embedded Redis of its own. `http` sends `key` with each request.
    """

    def __init__(self, rules, *flags, files=None, env=None, grpc=False, key=None, tls=None):
        self._temp = tempfile.TemporaryDirectory(prefix="vc")
        self.home = Path(self._temp.name)
        self.folder = rules if isinstance(rules, Path) else self.home / "rules"
        if not isinstance(rules, Path):
            self.folder.mkdir()
            for name, text in {"rules.yaml": rules, **(files or {})}.items():
                (self.folder / name).write_text(text)
        self.port, self.grpc_port = free_port(), free_port() if grpc else 0
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._flags = [*map(str, ("--rules", self.folder, "--port", self.port, "--grpc-port", self.grpc_port, *flags))]
        self._env = environment(**{"VELOCHECK_LOG_LEVEL": "debug", **(env or {})})
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=tls or False)

    def launch(self):
        """Start it, and do not wait until it serves."""
        with (self.home / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [*VELOCHECK, "serve", *self._flags],
                cwd=self.home,
                env=self._env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def start(self):
        self.launch()
        try:
            eventually(lambda: "Serving HTTP" in self.log or self.process.poll() is not None, timeout=120)
            assert self.process.poll() is None, f"the server did not start:\n{self.log}"
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(60)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            raise

    __enter__ = start

    def __exit__(self, *_):
        with self._temp:
            self.http.close()  # A server that has a connection open takes a second longer to stop.
            self.stop()

    @property
    def log(self):
        return (self.home / "log").read_text()

    def call(self, method, path, body=None, **options):
        """The JSON of a request that must succeed, with fractions as `Decimal`."""
        response = self.http.request(method, path, json=body, **options)
        assert response.is_success, (response.status_code, response.text, self.log[-3000:])
        return json.loads(response.content, parse_float=Decimal) if response.content else None

    def get(self, path, **params):
        return self.call("GET", path, params=params or None)

    def post(self, path, body):
        return self.call("POST", path, body)

    def score(self, **fields):
        return self.post("/v1/score", payment(**fields))
