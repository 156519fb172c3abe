"""The temporary folder in which the processes of one server keep their metrics."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_PREFIX = "velocheck-metrics-"
_MEMORY = "/dev/shm"


class MetricsFolder:
    """Make it before forking, and call `leave` in every process. The last one to leave removes it.

    The processes share one lock on the folder, so a folder that can be locked is in nobody's use. One that is left
    behind because all of them were killed is removed by the next server that stops.
    """

    def __init__(self) -> None:
        # The files are mapped into memory, and writing to a new page of one on a full disk kills a process with SIGBUS.
        unlocked = Path(tempfile.mkdtemp(prefix="velocheck-", dir=_MEMORY if os.access(_MEMORY, os.W_OK) else None))
        self._lock = os.open(unlocked, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        # It takes the name that others look for only now, so that they cannot remove it before it is locked.
        self.path = unlocked.rename(unlocked.with_name(unlocked.name.replace("velocheck-", _PREFIX, 1)))
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(self.path)

    def leave(self) -> None:
        os.close(self._lock)
        for folder in self.path.parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                _remove_unless_locked(folder)


def _remove_unless_locked(folder: Path) -> None:
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)
    finally:
        os.close(lock)
