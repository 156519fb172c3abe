"""`python -m velocheck_loadtest.chaos`."""

import shlex
import shutil
import sys
import tempfile
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer
import uvloop

from velocheck.cli.options import fail, say
from velocheck_loadtest.chaos.faults import ARCHIVE_FAULTS, FAULTS
from velocheck_loadtest.chaos.ledger import Violation
from velocheck_loadtest.chaos.model import archived, decisions, violations
from velocheck_loadtest.chaos.plan import Plan
from velocheck_loadtest.processes import RunError, unwind_on_termination

_LEAST_A_FAULT = 100
_KINDS = len(FAULTS | ARCHIVE_FAULTS)


def main(
    seed: Annotated[int, typer.Option(help="Fixes the transactions and the order of the faults.")] = 1,
    transactions: Annotated[int, typer.Option(max=5_000_000, help="How many to send in bursts.")] = 100_000,
    faults: Annotated[int, typer.Option(min=1, help=f"How many faults; there are {_KINDS} kinds.")] = 26,
    longest_fault: Annotated[float, typer.Option(min=0, max=60, metavar="SECONDS", help="How long one may last.")] = 4,
    cluster: Annotated[bool, typer.Option("--cluster", help="Run on three primaries instead of one node.")] = False,
    kvrocks: Annotated[bool, typer.Option("--kvrocks", help="Run on one node of Apache Kvrocks.")] = False,
    archive: Annotated[
        Literal["sqlite", "postgresql", "none"], typer.Option(help="The archive's database.")
    ] = "sqlite",
    velocheck: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Test the velocheck that this starts, such as another release."),
    ] = None,
) -> None:
    """Kill, freeze and cut off a private velocheck under load, then check every answer against a brute-force model."""
    if transactions < _LEAST_A_FAULT * faults:
        raise typer.BadParameter(f"needs at least {_LEAST_A_FAULT} for each fault", param_hint="--transactions")
    if cluster and kvrocks:
        raise typer.BadParameter("cannot go with --cluster", param_hint="--kvrocks")
    command = shlex.split(velocheck) if velocheck else [sys.executable, "-m", "velocheck"]
    if find_spec("confluent_kafka") is None:
        fail("the chaos run needs the kafka extra: pip install 'velocheck[kafka]'")
    from velocheck_loadtest.chaos.run import run

    plan = Plan(
        seed,
        transactions,
        faults,
        longest_fault,
        cluster,
        kvrocks,
        None if archive == "none" else archive,
        tuple(command),
    )
    unwind_on_termination()
    folder = Path(tempfile.mkdtemp(prefix="velocheck-chaos-"))
    try:
        ledger = uvloop.run(run(plan, folder, say))
    except* RunError as errors:
        fail(f"{_first(errors)}\nLogs and data are in {folder}")
    found = [*violations(ledger), *decisions.check(ledger, plan.keep_decisions_s)]
    found += archived.check(ledger) if plan.archive else ()
    figures = {"seed": seed, "transactions": transactions, "faults": faults, **dict(sorted(ledger.tally.items()))}
    for name, figure in (figures | {"violations": len(found)}).items():
        print(f"{name:<26}{figure:>10,}")
    if found:
        (folder / "violations.txt").write_text("".join(f"{kind}: {detail}\n" for kind, detail in found))
        fail(f"{_one_of_each_kind(found)}\nAll are in {folder / 'violations.txt'}, beside the logs and data")
    shutil.rmtree(folder)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _one_of_each_kind(found: list[Violation]) -> str:
    by_kind = defaultdict(list)
    for kind, detail in found:
        by_kind[kind].append(detail)
    examples = (f"{kind} ({len(details):,}), such as {details[0]}" for kind, details in by_kind.items())
    return "\n".join(["there are violations", *examples])


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command()(main)
    app()
