"""A private PostgreSQL on loopback, for tests, benchmarks and the chaos run."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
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
        self._binaries, self.port, self._serial = binaries, port, count()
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
        log, give_up = self._folder / "log", time.monotonic() + _START_S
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

    def _run(self, program: str, *arguments: str) -> None:
        command = [*self._as_user, str(self._binaries / program), *arguments]
        run = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, check=False)
        if run.returncode:
            raise RunError(f"{program} failed: {run.stderr}")
