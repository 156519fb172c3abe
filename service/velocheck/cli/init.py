"""`velocheck init`"""

import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from velocheck.cli.options import fail, say


def command(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put it.")] = Path("rules")) -> None:
    """Copy the packaged rule set, with its tests and examples, for editing. Nothing is overwritten.

    \b
    Example:
      velocheck init && velocheck check && velocheck test
    """
    from velocheck_rules import packaged_rules, rule_files
    from velocheck_rules.syntax.spec import SCHEMA_FILE

    originals = [*sorted(packaged_rules().iterdir()), SCHEMA_FILE]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        targets = [folder / original.name for original in originals]
        if taken := [*rule_files(folder), *(path for path in targets if path.exists() or path.is_symlink())]:
            fail(f"{taken[0]} already exists; name a new or empty folder")
        # The files are copied aside first, so that a full disk leaves no part of a rule set behind.
        with tempfile.TemporaryDirectory(prefix=".init-", dir=folder) as staging:
            copies = [_copy(original, Path(staging)) for original in originals]
            for copy, target in zip(copies, targets, strict=True):
                copy.rename(target)
    except FileExistsError:
        fail(f"{folder} is a file; name a new or empty folder")
    except OSError as error:
        fail(f"cannot write to {folder}: {error.strerror}")
    where = "" if folder == Path("rules") else f" {shlex.quote(str(folder))}"
    say(f"Wrote a rule set to {folder}. Start with {rule_files(folder)[0]}, then run:")
    say(f"  velocheck check{where}\n  velocheck test{where}\n  velocheck serve{where and f' --rules{where}'}")


def _copy(original: Path, into: Path) -> Path:
    """Copies content alone: an installed package may be read-only, or made of symlinks."""
    copy = into / original.name
    if original.is_dir():
        copy.mkdir()
        for child in original.iterdir():
            _copy(child, copy)
    else:
        shutil.copyfile(original, copy)
    return copy
