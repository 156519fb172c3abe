"""The locks on a data folder.

`owner.lock` is held by the process that uses the folder, and holds its server's URL. `redis.lock` is held by the
server too, which takes a moment to flush and stop after its owner is killed.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_OWNER_PATIENCE_S = 1.0
_SERVER_PATIENCE_S = 60.0


class EmbeddedError(Exception):
    """The embedded server cannot run. The message gives the cause and the remedy."""


class DataLost(EmbeddedError):
    """The embedded server has stopped, and its folder lacks some of what it had accepted."""


def running_url(data: Path) -> str | None:
    """The URL of the embedded server that is running on this data folder, if one is."""
    try:
        with (data / "owner.lock").open(encoding="ascii") as owner:
            return None if _lock(owner, fcntl.LOCK_SH, 0) else owner.read() or None
    except OSError:
        return None


@contextmanager
def claim(data: Path, url: str) -> Iterator[int]:
    """Hold the folder. Yields the descriptor that the server must inherit."""
    with (data / "owner.lock").open("a", encoding="ascii") as owner, (data / "redis.lock").open("a") as server:
        if not _lock(owner, fcntl.LOCK_EX, _OWNER_PATIENCE_S):
            raise EmbeddedError(
                f"The data folder {data} is already in use by another velocheck; stop that one, or give this one "
                "its own --data folder"
            )
        os.register_at_fork(after_in_child=owner.close)  # Workers that outlive a killed owner must not bar the next.
        owner.truncate(0)
        owner.write(url)
        owner.flush()
        if not _lock(server, fcntl.LOCK_EX, _SERVER_PATIENCE_S):
            raise EmbeddedError(f"The Redis of an earlier run is still using the data folder {data}; stop it first")
        yield server.fileno()


def _lock(file: IO[str], kind: int, patience_s: float) -> bool:
    deadline = time.monotonic() + patience_s
    while True:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
        else:
            return True
