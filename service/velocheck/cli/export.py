"""`velocheck export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from velocheck.cli.attach import archive_to_read, redis_url, stop_on_signal
from velocheck.cli.options import DEFAULT_NAMESPACE, Archive, Data, Namespace, Redis, fail, say


def command(
    context: typer.Context,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A .jsonl file, or a .parquet folder of parts.")],
    what: Annotated[
        Literal["decisions", "archived", "reports", "events"],
        typer.Option(help="The decisions that Redis remembers; or the archive's decisions, reports or other events."),
    ] = "decisions",
    follow: Annotated[bool, typer.Option("--follow", help="Keep writing new rows until stopped.")] = False,
    redis: Redis = None,
    data: Data = None,
    archive: Archive = None,
    namespace: Namespace = DEFAULT_NAMESPACE,
) -> None:
    """Copy decisions, reports or events to a file. Run again, it adds only what is new.

    Its place is kept in OUT.cursor.

    \b
    Example:
      velocheck export decisions.jsonl --redis redis://localhost --follow
      velocheck export labels.parquet --what reports --archive postgresql://db/velocheck
    """
    import asyncio
    from contextlib import nullcontext

    from velocheck.cli.reading import refuse_unused
    from velocheck.engine import open_decisions
    from velocheck.errors import Problem
    from velocheck.export import ExportError, Totals, copy_log, has_been_used, open_output
    from velocheck.logs import configure_logs

    if out.suffix.lower() not in (".jsonl", ".parquet"):
        raise typer.BadParameter("must end in .jsonl or .parquet", param_hint="OUT")

    if what == "decisions":
        refuse_unused(context, {"archive"}, "say what to take from it: --what archived, reports or events")

    async def from_archive() -> Totals:
        from velocheck.export.archived import copy_archive

        with archive_to_read(archive, data, namespace) as scan, open_output(out, namespace, what) as output:
            return await copy_archive(scan, output, follow, stop_on_signal())

    async def from_log(url: str) -> Totals:
        stop = stop_on_signal()
        if not await has_been_used(url, namespace):
            cause = f"the namespace {namespace!r} has never been used here"
            if not follow:
                raise ExportError(f"{cause}; give the --namespace, and the --redis or --data, that the service uses")
            say(f"Waiting for a first decision: {cause}")
        async with open_decisions(url, namespace) as decisions:
            with open_output(out, namespace) as output:
                return await copy_log(decisions, output, follow, stop)

    configure_logs()
    with redis_url(redis, data, create=False) if what == "decisions" else nullcontext() as url:
        try:
            totals = asyncio.run(from_log(url) if url else from_archive())
        except (ExportError, Problem) as error:
            fail(str(error))
        except OSError as error:
            fail(f"cannot write {out}: {error.strerror or error}")
    noun = {"reports": "report", "events": "event"}.get(what, "decision")
    say(f"Added {totals.rows:,} {noun}{'' if totals.rows == 1 else 's'} to {out}")
    if totals.gaps:
        fail("some decisions may have expired before they were exported; export more often, or raise keep_decisions")
