"""`velocheck key`."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from velocheck.cli.options import fail, say

command = typer.Typer(
    help="Add, list and remove the named keys that `serve --keys FILE` admits.\n\n"
    "\b\nvelocheck key add desk-1 --role analyst --keys keys.yaml",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_Name = Annotated[str, typer.Argument(metavar="NAME", help="Who or what holds the key. The audit trail shows it.")]
_File = Annotated[Path, typer.Option("--keys", envvar="VELOCHECK_KEYS", metavar="FILE", help="The file of keys.")]


@command.command()
def add(
    name: _Name,
    role: Annotated[Literal["scorer", "monitor", "analyst", "admin"], typer.Option(help="What the key may do.")],
    file: _File,
) -> None:
    """Print a new key. Only its digest is stored, so it cannot be shown again."""
    from velocheck.key_file import NAME, KeyFileError, editing

    if not re.fullmatch(NAME, name):
        raise typer.BadParameter(
            "use 1 to 64 letters, digits and _ . @ -, starting with a letter or digit", param_hint="NAME"
        )
    try:
        with editing(file) as keys:
            if any(key.name == name for key in keys.keys):
                fail(f"{file} already has a key named {name}; remove it first, or choose another name")
            key = keys.add(name, role)
    except KeyFileError as error:
        fail(str(error))
    typer.echo(key)


@command.command("list")
def list_keys(file: _File) -> None:
    """Print each key's name, role and date."""
    from velocheck.key_file import KeyFileError, read_keys

    try:
        keys = read_keys(file).keys
    except KeyFileError as error:
        fail(str(error))
    for key in keys:
        typer.echo(f"{key.name:{max(len(each.name) for each in keys)}}  {key.role:7}  {key.added or ''}".rstrip())
    if not keys:
        say(f"{file} has no keys, and so admits nobody")


@command.command()
def remove(name: _Name, file: _File) -> None:
    """Remove a key. A running server refuses it within a second."""
    from velocheck.key_file import KeyFileError, editing

    try:
        with editing(file) as keys:
            if all(key.name != name for key in keys.keys):
                fail(f"{file} has no key named {name}")
            keys.keys = [key for key in keys.keys if key.name != name]
    except KeyFileError as error:
        fail(str(error))
