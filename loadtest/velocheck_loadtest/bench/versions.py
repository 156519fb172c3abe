"""The code that a side runs: this checkout's, or that of another commit."""

import compileall
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from velocheck_loadtest.processes import RunError
from velocheck_rules import packaged_rules

_SOURCE_FOLDERS = ("service", "rules", "state", "loadtest")


class Version(NamedTuple):
    """Another commit runs on the libraries that are installed here. `suffix` ends the names of its rows."""

    suffix: str
    env: dict[str, str]
    shipped_rules: Path


CURRENT = Version("", {}, packaged_rules())


def unpack(commit: str, folder: Path) -> Version:
    command = ["git", "archive", "--end-of-options", commit, *_SOURCE_FOLDERS]
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        raise RunError(f"run this at the top of a clone that has {commit}: {archive.stderr.decode().strip()}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    compileall.compile_dir(folder, quiet=2)  # Otherwise its first command would be timed with the compiling.
    path = os.pathsep.join(str(folder / source) for source in _SOURCE_FOLDERS)
    return Version(f" at {commit}", {"PYTHONPATH": path}, folder / "rules/velocheck_rules/default")
