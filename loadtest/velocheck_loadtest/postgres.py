"""A private PostgreSQL on loopback, for tests, benchmarks and the chaos run."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Self

import psutil

from velocheck_loadtest.processes import LOOPBACK, RunError
from velocheck_state.embedded.child import Child

_NOBODY = 65534
_START_S = 60


def find_binaries() -> Path | None:
    """The folder of `initdb` and `postgres`, which Debian keeps off `PATH`."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class Postgres:
    """It has PostgreSQL's default settings. Its data goes with its `with` block."""

    def __init__(self, port: int) -> None:
        if (binaries := find_binaries()) is None:
            raise RunError("this needs PostgreSQL's initdb and postgres, on PATH or where Debian puts them")
        self._binaries = binaries
        self.port = port
        self._serial = count()
        # PostgreSQL refuses to run as root.
        self._as_user = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"] * (os.geteuid() == 0)

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="velocheck-postgres-"))
        if self._as_user:
            os.chown(self._folder, _NOBODY, _NOBODY)
        self._run(
            "initdb", "--no-sync", "--auth=trust", "--username=velocheck", "--encoding=UTF8", "--no-locale", "data"
        )
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def pid(self) -> int:
        return self._child.pid

    def new_database(self) -> str:
        """Gives its URL."""
        name = f"archive{next(self._serial)}"
        self._run("createdb", "-h", LOOPBACK, "-p", str(self.port), "-U", "velocheck", name)
        return f"postgresql://velocheck@{LOOPBACK}:{self.port}/{name}"

    def start(self) -> None:
        # A killed server would leave its shared memory behind, unless that is kept in its folder.
        options = [
            "-D",
            "data",
            "-h",
            LOOPBACK,
            "-p",
            str(self.port),
            "-k",
            "",
            "-c",
            "dynamic_shared_memory_type=mmap",
        ]
        log = self._folder / "log"
        give_up = time.monotonic() + _START_S
        self._child = Child([*self._as_user, self._binaries / "postgres", *options], self._folder, log)
        while subprocess.call([self._binaries / "pg_isready", "-q", "-h", LOOPBACK, "-p", str(self.port)]):
            if not self._child.running or time.monotonic() > give_up:
                raise RunError(f"PostgreSQL did not start:\n{log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.05)

    def kill(self) -> None:
        """Each of its processes has a session of its own, so each is killed by itself."""
        family = self.freeze()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._child.kill()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                while process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def freeze(self) -> list[psutil.Process]:
        if not self._child.running:
            return []
        parent = psutil.Process(self._child.pid)
        parent.suspend()
        family = [parent, *parent.children()]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        return family

    def thaw(self) -> None:
        parent = psutil.Process(self._child.pid)
        for process in (*parent.children(), parent):
            with suppress(psutil.NoSuchProcess):
                process.resume()

    @contextmanager
    def standby(self, port: int) -> Iterator["Postgres"]:
        """A second server, which follows this one until it is promoted."""
        standby = Postgres(port)
        standby._folder = Path(tempfile.mkdtemp(prefix="standby-", dir=self._folder))
        if self._as_user:
            os.chown(standby._folder, _NOBODY, _NOBODY)
        source = ("-h", LOOPBACK, "-p", str(self.port), "-U", "velocheck")
        standby._run("pg_basebackup", *source, "-D", "data", "--write-recovery-conf", "--no-sync", "--checkpoint=fast")
        standby.start()
        try:
            yield standby
        finally:
            standby.__exit__()

    def promote(self) -> None:
        self._run("pg_ctl", "promote", "--wait", "-D", "data")

    def ask_for_password(self, user: str) -> None:
        """Every other user is still trusted."""
        rules = self._folder / "data" / "pg_hba.conf"
        rules.write_text(f"host all {user} {LOOPBACK}/32 scram-sha-256\n{rules.read_text()}")
        self._run("pg_ctl", "reload", "-D", "data")

    @contextmanager
    def pgbouncer(self, port: int) -> Iterator[None]:
        """PgBouncer in transaction mode, which lends all clients of a database one and the same connection."""
        program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if program is None:
            raise RunError("this needs pgbouncer, on PATH or where Debian puts it")
        settings = self._folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n* = host={LOOPBACK} port={self.port} user=velocheck\n"
            f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        settings.chmod(0o644)
        log = self._folder / "pgbouncer.log"
        child = Child([*self._as_user, program, settings], self._folder, log)
        try:
            give_up = time.monotonic() + _START_S
            while not _is_listening(port):
                if not child.running or time.monotonic() > give_up:
                    raise RunError(f"PgBouncer did not start:\n{log.read_text(errors='replace')[-2000:]}")
                time.sleep(0.05)
            yield
        finally:
            child.kill()

    def _run(self, program: str, *arguments: str) -> None:
        command = [*self._as_user, str(self._binaries / program), *arguments]
        run = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, check=False)
        if run.returncode:
            raise RunError(f"{program} failed: {run.stderr}")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
