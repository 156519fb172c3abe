"""Who may call what, on HTTP and gRPC alike."""

import asyncio
import hashlib
import ipaddress
import os
from collections.abc import Callable, Iterable
from enum import Enum
from pathlib import Path

from velocheck.errors import Problem
from velocheck.key_file import KeyFile, KeyFileError, read_keys

POLL_S = 0.25


class Right(Enum):
    """Each is the roles that have it."""

    SCORE = ("scorer", "admin")
    LABEL = ("scorer", "analyst", "admin")
    MONITOR = ("monitor", "analyst", "admin")
    ANALYSE = ("analyst", "admin")
    ADMINISTER = ("admin",)


class Access:
    """The bearer keys, from the environment and from a `file`. With neither, every caller is an admin.

    Keys are looked up by their SHA-256 digest, so the time taken says nothing of how near a guess was.
    """

    def __init__(self, api_keys: Iterable[str] = (), admin_keys: Iterable[str] = (), file: Path | None = None) -> None:
        """Raises `KeyFileError`."""
        self._unnamed = {
            hashlib.sha256(os.fsencode(key)).digest(): holder
            for holder, keys in (
                (("VELOCHECK_API_KEYS", "scorer"), api_keys),
                (("VELOCHECK_ADMIN_KEYS", "admin"), admin_keys),
            )
            for key in keys
        }
        self.open = not (self._unnamed or file)
        self.file = file and file.absolute()
        self.error: str | None = None
        self._seen = self._read = self._stamp()
        self._take(read_keys(file) if file else KeyFile())

    @classmethod
    def from_environment(cls, file: Path | None = None) -> "Access":
        return cls(_listed("VELOCHECK_API_KEYS"), _listed("VELOCHECK_ADMIN_KEYS"), file)

    def check(self, authorization: bytes | str | None, needed: Right) -> str | None:
        """Gives the key's name. Raises a 401 or 403 `Problem` unless this `Authorization` value has the right."""
        if self.open:
            return None
        if isinstance(authorization, str):
            authorization = authorization.encode()
        scheme, _, key = (authorization or b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise Problem(401, "a key is required: send the header `Authorization: Bearer KEY`")
        name, role = self._holders.get(hashlib.sha256(key.strip()).digest(), (None, None))
        if role is None:
            known = "in the server's file of keys" if self.file else "one of VELOCHECK_API_KEYS or VELOCHECK_ADMIN_KEYS"
            raise Problem(401, f"the key is not {known}")
        if role not in needed.value:
            wanted = f"a key with the role {' or '.join(needed.value)}" if self.file else "one of VELOCHECK_ADMIN_KEYS"
            raise Problem(403, f"this route needs {wanted}")
        return name

    def role_of(self, name: str | None) -> str:
        """Of the key that `check` gave this name for."""
        return next((role for known, role in self._holders.values() if known == name), "admin" if self.open else "")

    def poll(self) -> bool:
        """Takes up a change once the file has been still since the last call. Gives whether it was read."""
        stamp, seen = self._stamp(), self._seen
        self._seen = stamp
        if self.file is None or stamp != seen or stamp == self._read:
            return False
        self._read = stamp
        try:
            self._take(read_keys(self.file))
            self.error = None
        except KeyFileError as error:
            self.error = str(error)
        return True

    async def follow(self, changed: Callable[[], None] = lambda: None) -> None:
        while self.file:
            await asyncio.sleep(POLL_S)
            if await asyncio.to_thread(self.poll):
                changed()

    def _take(self, named: KeyFile) -> None:
        self.named = named
        self._holders = {bytes.fromhex(key.sha256): (key.name, key.role) for key in named.keys} | self._unnamed

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            status = self.file.stat() if self.file else None
        except OSError:
            return None
        return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def is_loopback(host: str) -> bool:
    """Whether a host name or address, without port or brackets, can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


def _listed(variable: str) -> list[str]:
    return [key.strip() for key in os.environ.get(variable, "").split(",") if key.strip()]
