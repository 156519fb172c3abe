"""The file of named keys. It holds only their digests."""

import fcntl
import getpass
import hashlib
import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from velocheck.files import replacing
from velocheck.times import now_ms
from velocheck_rules import format_time

NAME = r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}"
RoleName = Literal["scorer", "monitor", "analyst", "admin"]


class KeyFileError(Exception):
    """The message names the file and the cause, and quotes nothing from it."""


class NamedKey(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(pattern=rf"\A{NAME}\Z")]
    role: RoleName
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    added: str | None = None


class KeyFile(msgspec.Struct, forbid_unknown_fields=True):
    """`changed_by` is the account that last ran `velocheck key` on it."""

    keys: list[NamedKey] = []
    changed_by: str | None = None

    def add(self, name: str, role: RoleName) -> str:
        """Gives the new key."""
        key = f"vk_{secrets.token_urlsafe(32)}"
        self.keys.append(NamedKey(name, role, hashlib.sha256(key.encode()).hexdigest(), format_time(now_ms())))
        return key


def read_keys(path: Path) -> KeyFile:
    try:
        document = YAML(typ="base").load(path.read_bytes()) or {}
        if isinstance(document, dict) and document.get("keys") == "":
            del document["keys"]
        found = msgspec.convert(document, KeyFile)
    except OSError as error:
        raise KeyFileError(f"{path}: cannot be read: {error.strerror}") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise KeyFileError(f"{path}{f':{mark.line + 1}' if mark else ''}: is not YAML") from None
    except msgspec.ValidationError as error:
        raise KeyFileError(f"{path}: is not a file of keys: {error}") from None
    if len({key.name for key in found.keys}) < len(found.keys):
        raise KeyFileError(f"{path}: two keys have the same name")
    return found


@contextmanager
def editing(path: Path) -> Iterator[KeyFile]:
    """The file is replaced whole when the block ends well. Editors take turns."""
    path = path.resolve()
    try:
        with path.with_name(f".{path.name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            old = path.stat() if path.exists() else None
            keys = read_keys(path) if old else KeyFile()
            yield keys
            keys.changed_by, text = os.environ.get("SUDO_USER") or getpass.getuser(), io.BytesIO()
            YAML().dump(msgspec.to_builtins(keys), text)
            with replacing(path) as draft:
                draft.write_bytes(text.getvalue())
                draft.chmod(old.st_mode if old else 0o600)
                if old and os.geteuid() == 0:  # The server's account must still be able to read it.
                    os.chown(draft, old.st_uid, old.st_gid)
    except OSError as error:
        raise KeyFileError(f"{path}: cannot be written: {error.strerror}") from None
