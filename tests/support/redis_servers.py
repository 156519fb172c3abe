"""Real servers on loopback: one node, a cluster, or a primary and a replica under sentinels."""

import asyncio
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from support import expiry
from velocheck_state.embedded.binaries import binary_on_path, packaged_binary
from velocheck_state.embedded.child import Child
from velocheck_state.embedded.health import ask_health

PATIENCE_S = 60
FLAVOURS = ("valkey", pytest.param("redis", marks=pytest.mark.slow))
"""The parameters of a test that runs on both. Valkey is installed with velocheck, so the quick run uses that one."""
KVROCKS_CONF = Path(__file__).parents[2] / "docker" / "kvrocks.conf"
SURVIVES_A_KILL = ("--appendonly", "yes", "--appendfsync", "no")
"""Each write reaches the file before its reply. With `everysec`, it is put off while an fsync runs."""


def binary_of(flavour):
    binary = packaged_binary() if flavour == "valkey" else binary_on_path("redis-server")
    if binary is None:
        pytest.skip(f"no {flavour} server of version 7 or later is installed")
    return binary


def _own_ports():
    """A process has a block of ports for as long as it listens on the block's first, so test runs may overlap."""
    with ExitStack() as held:
        for first in range(12_000, 32_000, 250):
            with suppress(OSError):
                held.enter_context(socket.create_server(("127.0.0.1", first)))
                yield from range(first + 1, first + 250)


_PORTS = _own_ports()
_PORTS_LOCK = threading.Lock()


def free_port():
    """From this test process's own range, below the one that the kernel gives out, so that nobody takes it first."""
    with _PORTS_LOCK:
        for port in _PORTS:
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
    raise OSError("no port is free")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def wait_until_in_file(embedded):
    """With `everysec`, the embedded server's file may lack what it has just answered."""
    wait_until(
        lambda: (health := ask_health(Path(embedded.url.removeprefix("unix://")))) and not health.unwritten_bytes
    )


async def eventually(attempt, *passing):
    """The first true result of an async function, which may raise the `passing` errors until then."""
    async with asyncio.timeout(PATIENCE_S):
        while True:
            with suppress(*passing):
                if result := await attempt():
                    return result
            await asyncio.sleep(0.02)


class RedisServer:
    """One server. `admin` is a blocking client on a socket of its own, which returns replies as they come.

    Its keys are checked for a TTL after every test, and when its `with` block ends.
    """

    in_use: ClassVar[set["RedisServer"]] = set()

    def __init__(self, folder, *options, flavour="valkey", config="", clock=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        user = f"user {expiry.USER} on nopass ~* +@all"
        (folder / "redis.conf").write_text(f"bind 127.0.0.1\nport {self.port}\n{user}\n{config}")
        self._command = [binary_of(flavour), folder / "redis.conf", *map(str, options)]
        if "--sentinel" not in options:
            self._command += ["--save", ""]
        if clock:
            preload = subprocess.check_output(["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"], text=True)
            faked = [f"LD_PRELOAD={preload.strip()}", f"FAKETIME={clock}", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
            self._command = ["env", *faked, *self._command]
        self._client = None
        self._expiry_check = None if "--sentinel" in options else expiry.ExpiryCheck(self.port)

    def __enter__(self):
        self.start()
        self.in_use.add(self)
        return self

    def __exit__(self, error, *_):
        self.in_use.discard(self)
        try:
            if error is None:
                self.check_expiry()
        finally:
            self.kill()

    def check_expiry(self):
        """A server that the test left dead has no keys to show."""
        if self._expiry_check and self._child.running:
            self.thaw()
            self._expiry_check()

    def start(self):
        self._child = Child(self._command, self.folder, self.folder / "redis.log")
        self._client = redis.Connection(host="127.0.0.1", port=self.port, protocol=2, retry=Retry(NoBackoff(), 0))
        self._client.socket_timeout = PATIENCE_S
        wait_until(self._ready)

    def kill(self):
        self._client.disconnect()
        self._child.kill()

    @property
    def pid(self):
        return self._child.pid

    def freeze(self):
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._child.send_signal(signal.SIGCONT)

    def admin(self, *command):
        self._client.send_command(*command)
        return self._client.read_response()

    def _ready(self):
        assert self._child.running, (self.folder / "redis.log").read_text()
        try:
            return self.admin("PING")
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False


class KvrocksServer(RedisServer):
    """Apache Kvrocks, with the shipped configuration unless it is to have its own `defaults`."""

    def __init__(self, folder, *options, defaults=False):
        if (binary := shutil.which("kvrocks")) is None:
            pytest.skip("Apache Kvrocks is not installed")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        config = [] if defaults else ["-c", shutil.copy(KVROCKS_CONF, folder)]
        self._command = [binary, *config, "--bind", "127.0.0.1", "--port", self.port, "--dir", folder, *options]
        # A write past a limit on the size of files then fails, as on a full disk, and does not end the process.
        self._command = ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh", *map(str, self._command)]
        self._client = None
        self._expiry_check = None if "--requirepass" in options else expiry.KvrocksExpiryCheck(self.port)


class _Group:
    def __enter__(self):
        with ExitStack() as servers:
            self._start(servers)
            self._servers = servers.pop_all()
        return self

    def __exit__(self, *error):
        self._servers.__exit__(*error)


class RedisCluster(_Group):
    """Three primaries, and with `replica` a replica of the first, or with `spare` a primary that has no slot.

    `clocks` say how far the first nodes' are off, as faketime takes that.
    """

    def __init__(self, folder, flavour="valkey", *, replica=False, spare=False, clocks=()):
        self._folder, self._flavour = folder, flavour
        self._size = 3 + (replica or spare)
        self._has_replica = replica
        self._clocks = dict(enumerate(clocks))

    def _start(self, servers):
        self.nodes = []
        for number in range(self._size):
            bus = free_port()
            options = (
                f"--cluster-enabled yes --cluster-port {bus} --cluster-node-timeout 60000 "
                "--cluster-require-full-coverage no --repl-diskless-sync-delay 0 --cluster-allow-replica-migration no"
            )
            node = RedisServer(
                self._folder / str(number), *options.split(), flavour=self._flavour, clock=self._clocks.get(number)
            )
            servers.enter_context(node)
            node.id = node.admin("CLUSTER", "MYID")
            node.admin("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            if number < 3:
                node.admin("CLUSTER", "ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
            for other in self.nodes:
                other.admin("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
            self.nodes.append(node)
        self.url = self.nodes[0].url
        wait_until(lambda: all(self._formed(node) for node in self.nodes))
        for replica in self.nodes[3:] if self._has_replica else ():
            replica.admin("CLUSTER", "REPLICATE", self.nodes[0].id)
            wait_until(lambda replica=replica: b"master_link_status:up" in replica.admin("INFO"))
            wait_until(lambda: all(b"slave" in node.admin("CLUSTER", "NODES") for node in self.nodes))

    def _formed(self, node):
        info, peers = node.admin("CLUSTER", "INFO"), node.admin("CLUSTER", "NODES")
        return b"state:ok" in info and b"slots_ok:16384" in info and all(other.id in peers for other in self.nodes)

    def owner(self, slot):
        port = next(row[2][1] for row in self.nodes[-1].admin("CLUSTER", "SLOTS") if row[0] <= slot <= row[1])
        return next(node for node in self.nodes if node.port == port)

    def migration(self, slot, target=None):
        """Move a slot to the next primary, or another, as redis-cli does, pausing (as a generator) after every step."""
        source = self.owner(slot)
        target = target or self.nodes[(self.nodes.index(source) + 1) % 3]
        target.admin("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        yield
        source.admin("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        yield
        while keys := source.admin("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source.admin("MIGRATE", "127.0.0.1", target.port, keys[0], 0, PATIENCE_S * 1000)
            yield
        for node in (target, source, *(node for node in self.nodes[:3] if node not in (source, target))):
            node.admin("CLUSTER", "SETSLOT", slot, "NODE", target.id)
            yield


class RedisSentinels(_Group):
    """A primary, its replica and a sentinel. The URL also lists a sentinel that is down."""

    def __init__(self, folder, flavour="valkey"):
        self._folder, self._flavour = folder, flavour

    def _start(self, servers):
        def start(name, *options, config=""):
            server = RedisServer(self._folder / name, *options, flavour=self._flavour, config=config)
            return servers.enter_context(server)

        self.primary = start("primary", "--repl-diskless-sync-delay", 0)
        self.replica = start("replica", "--replicaof", "127.0.0.1", self.primary.port)
        wait_until(lambda: b"state=online" in self.primary.admin("INFO"))
        config = (
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1\n"
            "sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000\n"
        )
        self.sentinel = start("sentinel", "--sentinel", config=config)
        wait_until(lambda: any(b"ok" in row for row in self.sentinel.admin("SENTINEL", "REPLICAS", "main")))
        self.url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{self.sentinel.port}/main"

    def replicated(self):
        """Wait until the replica has everything that the primary has."""
        self.primary.admin("SET", "replicated", 1, "EX", 600)
        assert self.primary.admin("WAIT", 1, PATIENCE_S * 1000) == 1
