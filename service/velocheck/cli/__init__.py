"""The `velocheck` command. Each subcommand is the function or group `command` in the module of its name."""

import gc
import os
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from velocheck.cli.options import fail
from velocheck.secret import SecretError, given_secrets

COMMANDS = (
    "serve",
    "init",
    "check",
    "test",
    "backtest",
    "backfill",
    "feedback",
    "backup",
    "suggest",
    "train",
    "demo",
    "loadtest",
    "consume",
    "export",
    "explain",
    "report",
    "key",
    "adopt",
)
# The load test is built on this package, so it is a plug-in: the service knows only the name of its module.
_PLUGINS = {"loadtest": "velocheck_loadtest.command"}
_YOUNG_OBJECTS = 50_000
"""Imports make many objects and little garbage. By default, the collector would walk them again and again."""


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"velocheck {version('velocheck')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Real-time fraud scoring with exact sliding windows on Redis."""
    # Kubernetes gives a Service called velocheck-grpc the variable VELOCHECK_GRPC_PORT=tcp://10.0.0.1:50051.
    for name in ("VELOCHECK_HTTP_PORT", "VELOCHECK_GRPC_PORT"):
        if "://" in os.environ.get(name, ""):
            del os.environ[name]
    try:
        given_secrets()
    except SecretError as error:
        fail(str(error))


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_root)
    for name in COMMANDS:
        command = import_module(_PLUGINS.get(name, f"velocheck.cli.{name}")).command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    build_app()(prog_name="velocheck")
