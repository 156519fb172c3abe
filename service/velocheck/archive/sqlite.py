"""An archive in a SQLite file, which someone may delete or replace while it is open.

SQLite notices neither. An open connection goes on with the old file, and a new one lays the old file's `-wal` over the
new file, which corrupts it. So each connection remembers its file and holds a shared lock on the `-wal`, and a lock
file beside the archive says which file that `-wal` belongs to.
"""

import fcntl
import os
import socket
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from errno import EACCES, EISDIR, ENOENT, ENOTDIR, EPERM, EROFS
from pathlib import Path
from typing import IO, Any

import sqlalchemy as sa

from velocheck.archive.location import ArchiveError

_CONNECTIONS = 4
_PATIENCE_MS = 10_000
_PURGE_PATIENCE_MS = 200
_WRITER_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "secure_delete = ON",
    # This is twice the size at which a checkpoint starts, so that the `-wal` is not cut and grown again after each.
    "journal_size_limit = 134217728",
    "cache_size = -65536",
    # A statement of many rows keeps a copy of each page that it changes, which would otherwise go to a file.
    "temp_store = MEMORY",
    "wal_autocheckpoint = 16000",
)
_MAKE_WRITABLE = "give a file in a folder that exists, and let this user write both"
_REMEDIES = {
    sqlite3.SQLITE_NOTADB: "give the path of an archive, or a path where there is no file yet",
    sqlite3.SQLITE_CORRUPT: "restore it from a backup",
    sqlite3.SQLITE_CANTOPEN: _MAKE_WRITABLE,
    sqlite3.SQLITE_READONLY: _MAKE_WRITABLE,
    sqlite3.SQLITE_PERM: _MAKE_WRITABLE,
}


class _Connection(sqlite3.Connection):
    identity: str
    on_close: ExitStack

    def close(self) -> None:
        try:
            self.on_close.close()
        finally:
            super().close()


class Sqlite:
    def __init__(self, file: Path, writer: bool) -> None:
        self.name = str(file)
        self.location = f"{socket.gethostname()}:{file.absolute()}"
        # SQLite follows links, and keeps its other files beside the real one.
        self._file = file.resolve()
        self._wal = Path(f"{self._file}-wal")
        self._writer = writer
        self.engine = sa.create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=sa.QueuePool,
            pool_size=_CONNECTIONS,
            max_overflow=0,
            pool_timeout=5,
            hide_parameters=True,
        )
        sa.event.listen(self.engine, "checkout", self._replace_if_stale)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        self._identity()
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        identity = self._identity()
        with self.engine.connect() as connection, self._changing(_PATIENCE_MS), connection.begin():
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
        if self._identity() != identity:
            raise OSError(f"the file {self.name} was replaced while it was written")

    def create(self) -> None:
        """Makes an empty file if there is none."""
        if self._file.exists():
            return
        with self._turn():
            if not self._file.exists():
                self._remove_wal()
                self._file.touch(0o600)

    def check_rights(self, _: sa.Connection) -> None:
        """SQLite opens a file that it may not write for reading, and says nothing."""
        for path in (self._file, self._file.parent):
            if not os.access(path, os.W_OK, effective_ids=True):
                raise ArchiveError(f"the archive {self.name} cannot be used: {path} is read-only; {_MAKE_WRITABLE}")

    def purge(self) -> bool:
        with self.reading() as connection:
            # Nothing can be written while the checkpoint waits for readers, so it does not wait long.
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {_PURGE_PATIENCE_MS}")
            try:
                with self._changing(_PURGE_PATIENCE_MS):
                    return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy
            except TimeoutError:
                return False
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {_PATIENCE_MS}")

    def remedy(self, error: BaseException) -> str | None:
        """What to do about an error that will not pass by itself."""
        if isinstance(error, OSError):
            return _MAKE_WRITABLE if error.errno in (EACCES, EISDIR, ENOENT, ENOTDIR, EPERM, EROFS) else None
        # The low byte of an extended code is its primary code.
        return _REMEDIES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)

    def _identity(self) -> str:
        """No other file can get the same one while a connection holds this file open."""
        try:
            status = self._file.stat()
        except FileNotFoundError:
            raise OSError(f"there is no file {self.name}") from None
        return f"{status.st_dev}:{status.st_ino}"

    def _replace_if_stale(self, connection: Any, *_: object) -> None:
        if connection.identity != self._identity():
            raise sa.exc.DisconnectionError(f"the file {self.name} was replaced")

    def _connect(self) -> _Connection:
        with ExitStack() as on_failure, self._turn() as owner:
            identity = self._identity()
            self._remove_foreign_wal(owner)
            connection = sqlite3.connect(
                f"{self._file.as_uri()}?mode=rw",
                uri=True,
                timeout=_PATIENCE_MS / 1000,
                isolation_level=None,
                check_same_thread=False,
                factory=_Connection,
            )
            connection.identity = identity
            connection.on_close = ExitStack()
            on_failure.callback(connection.close)
            for pragma in _WRITER_PRAGMAS if self._writer else ():
                connection.execute(f"PRAGMA {pragma}")
            # The first read opens the `-wal`, if the file has one.
            connection.execute("PRAGMA schema_version").fetchall()
            if owner and self._wal.exists():
                if _read(owner) != identity:
                    owner.seek(0)
                    owner.write(identity)
                    owner.truncate()
                fcntl.flock(connection.on_close.enter_context(self._wal.open("rb")), fcntl.LOCK_SH)
                connection.on_close.callback(self._leave, identity)
            on_failure.pop_all()
        return connection

    def _leave(self, identity: str) -> None:
        """Once the last connection to a replaced file has closed, nothing shows that the `-wal` was that file's."""
        with suppress(OSError):
            if self._identity() != identity:
                with self._turn() as owner:
                    self._remove_foreign_wal(owner)

    def _remove_foreign_wal(self, owner: IO[str] | None) -> None:
        """A `-wal` that nobody holds stays, since it may have been copied here together with the file."""
        if owner is None or _read(owner) in ("", self._identity()):
            return
        with suppress(FileNotFoundError), self._wal.open("rb") as wal:
            if not _try_lock(wal):
                self._remove_wal()

    def _remove_wal(self) -> None:
        Path(f"{self._file}-shm").unlink(missing_ok=True)
        self._wal.unlink(missing_ok=True)

    @contextmanager
    def _turn(self) -> Iterator[IO[str] | None]:
        """Processes take turns to connect, also because SQLite does not wait for its lock when it first turns to WAL.

        Gives the lock file. A reader, which may be reading a backup or another user's archive, can do without.
        """
        path = self._file.with_name(f".{self._file.name}.lock")
        if not (self._writer or os.access(path, os.R_OK | os.W_OK, effective_ids=True)):
            yield None
            return
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+") as lock:
            _wait_for_lock(lock, path, _PATIENCE_MS)
            yield lock

    @contextmanager
    def _changing(self, patience_ms: int) -> Iterator[None]:
        """Held for a write or a checkpoint, since SQLite before 3.51.3 can lose a commit that meets a checkpoint.

        SQLite's own lock does not do, because a commit gives that up before the checkpoint that it starts.
        """
        path = self._file.with_name(f".{self._file.name}.write.lock")
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)) as lock:
            _wait_for_lock(lock, path, patience_ms)
            yield


def _read(file: IO[str]) -> str:
    file.seek(0)
    return file.read()


def _wait_for_lock(file: IO[str], path: Path, patience_ms: int) -> None:
    give_up = time.monotonic() + patience_ms / 1000
    while not _try_lock(file):
        if time.monotonic() > give_up:
            raise TimeoutError(f"another process holds {path}")
        time.sleep(0.005)


def _try_lock(file: IO[Any]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
