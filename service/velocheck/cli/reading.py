"""The options of the commands that read a file of events, and how their errors are shown."""

import codecs
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from velocheck.cli.attach import archive_to_read
from velocheck.cli.options import fail, read_period
from velocheck.cli.signals import as_interrupts

if TYPE_CHECKING:
    from velocheck.backtest.recording import Input, Stretch
    from velocheck_rules import RuleSet

File = Annotated[
    Path | None,
    typer.Argument(
        metavar="[FILE]",
        help="CSV, TSV, JSON Lines, Parquet or xlsx, gzipped or not; - for stdin. Default: the archive.",
    ),
]
Maps = Annotated[
    list[str] | None,
    typer.Option(
        "--map",
        metavar="FIELD=COLUMN",
        help="Where a field is, if its column has another name. Repeatable. Also a template: 'card_id={User}-{Card}'.",
    ),
]
Timezone = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="The zone of times that have no offset, such as Europe/Lisbon. Default: UTC."),
]
TimeFormat = Annotated[
    str | None,
    typer.Option(
        metavar="FORMAT",
        help="For odd or ambiguous times: a pattern such as '%d/%m/%Y %H:%M', epoch, spreadsheet, or what bare "
        "numbers count: minutes, hours or days.",
    ),
]
DecimalMark = Annotated[
    Literal[".", ","] | None, typer.Option(help="For a file in which no number shows what 1,234 means.")
]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="For text that is neither Unicode nor Western European, such as cp1251."),
]
OF_A_FILE = {
    "maps",
    "timezone",
    "time_format",
    "decimal_mark",
    "encoding",
    "label_delay",
    "event",
    "events",
    "values",
    "strip_apostrophes",
}
Values = Annotated[
    list[str] | None,
    typer.Option(
        "--value", metavar="FIELD:TEXT=VALUE", help="What a cell means, as in status:Paid=approved. Repeatable."
    ),
]
StripApostrophes = Annotated[
    bool, typer.Option("--strip-apostrophes", help="Remove an apostrophe before a value, or two around it.")
]
Events = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TYPE=FILE", help="A file of other events. Repeatable. Name its columns as --map TYPE.FIELD=COLUMN."
    ),
]
LabelDelay = Annotated[
    str, typer.Option(metavar="DURATION", help="How long after a transaction its fraud label becomes known.")
]
SkipBadRows = Annotated[bool, typer.Option("--skip-bad-rows", help="Count unreadable rows and go on without them.")]


def refuse_unused(context: typer.Context, names: set[str], cause: str) -> None:
    """An option that would be ignored is refused, unless it came from the environment."""
    for parameter in context.command.params:
        source = context.get_parameter_source(str(parameter.name))
        if parameter.name in names and source and source.name == "COMMANDLINE":
            raise typer.BadParameter(cause, param_hint=parameter.opts[0])


def describe_input(
    file: Path,
    maps: list[str] | None,
    timezone: str | None,
    time_format: str | None,
    decimal_mark: str | None,
    encoding: str | None,
    skip_bad_rows: bool,
    values: list[str] | None,
    strip_apostrophes: bool,
) -> "Input":
    from zoneinfo import ZoneInfo

    from velocheck.backtest.recording import Input
    from velocheck_tabular import Spelling
    from velocheck_tabular.times import UNITS_MS

    try:
        zone = ZoneInfo(timezone) if timezone else None
    except (KeyError, ValueError, OSError):
        raise typer.BadParameter("use a name such as UTC or Europe/Lisbon", param_hint="--timezone") from None
    try:
        "".encode(codecs.lookup(encoding or "utf-8").name)
    except LookupError:
        raise typer.BadParameter("use a name such as cp1251 or shift_jis", param_hint="--encoding") from None
    if time_format not in (None, "epoch", "spreadsheet", *UNITS_MS) and not _spells_a_date(time_format or ""):
        raise typer.BadParameter(
            "use epoch, spreadsheet, minutes, hours, days, or a strftime pattern with the whole date, "
            "such as '%d/%m/%Y %H:%M'",
            param_hint="--time-format",
        )
    spelling = Spelling(zone, time_format, decimal_mark, encoding, True, strip_apostrophes)
    return Input(file, _mapping(maps or []), spelling, skip_bad_rows, _meanings(values or []))


def _spells_a_date(pattern: str) -> bool:
    moment = datetime(2026, 3, 13, 10, 30, tzinfo=UTC)
    try:
        return datetime.strptime(moment.strftime(pattern), pattern).date() == moment.date()
    except (ValueError, re.error):
        return False


def choose_source(
    context: typer.Context, rulesets: Sequence["RuleSet"], stack: ExitStack, for_both: Collection[str] = ()
) -> "Input | Stretch":
    """What a command replays, by its options: a file, or else the archive. Some options of a file are `for_both`."""
    from velocheck.backtest.recording import Stretch

    given = context.params
    from_ms, to_ms = read_period(given["start"], given["end"])
    if given["file"] is None:
        refuse_unused(context, OF_A_FILE - set(for_both), "is for a FILE, and none is given")
        data = given["data"] and Path(given["data"])
        return Stretch(
            stack.enter_context(archive_to_read(given["archive"], data, given["namespace"], "a FILE, or ")),
            from_ms,
            to_ms,
        )
    refuse_unused(context, {"archive", "data"}, "is for the archive, so leave out the FILE")
    names = (
        "maps",
        "timezone",
        "time_format",
        "decimal_mark",
        "encoding",
        "skip_bad_rows",
        "values",
        "strip_apostrophes",
    )
    events, declared = (
        _mapping(given["events"] or [], "--events", "TYPE=FILE"),
        {name for each in rulesets for name in each.events},
    )
    if events.keys() - declared:
        raise typer.BadParameter(
            f"the rules declare {', '.join(sorted(declared)) or 'no events'}", param_hint="--events"
        )
    source = describe_input(Path(given["file"]), *(given[name] for name in names))
    return replace(source, from_ms=from_ms, to_ms=to_ms, events={name: Path(file) for name, file in events.items()})


def _meanings(values: list[str]) -> dict[str, dict[str, str]]:
    meanings: dict[str, dict[str, str]] = {}
    for given in values:
        parts = re.fullmatch(r"\s*(\w+)\s*:(.*)=(.*)", given)
        if parts is None:
            raise typer.BadParameter(
                f"{given!r} is not FIELD:TEXT=VALUE, as in status:Paid=approved", param_hint="--value"
            )
        meanings.setdefault(parts[1], {})[parts[2].strip().lower()] = parts[3].strip()
    return meanings


def _mapping(maps: list[str], flag: str = "--map", form: str = "FIELD=COLUMN") -> dict[str, str]:
    mapping: dict[str, str] = {}
    for text in maps:
        field, equals, column = map(str.strip, text.partition("="))
        if not equals or field in mapping:
            cause = f"{field!r} is given twice" if equals else f"{text!r} is not {form}"
            raise typer.BadParameter(cause, param_hint=flag)
        mapping[field] = column
    return mapping


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turns what can go wrong with a file or with Redis into a message. SIGTERM and SIGHUP act as Ctrl-C."""
    from velocheck.backtest.columns import UnknownField
    from velocheck.errors import Problem
    from velocheck_state.embedded import EmbeddedError
    from velocheck_state.link import Unavailable, Unsuitable
    from velocheck_tabular import FileError

    try:
        with as_interrupts():
            yield
    except UnknownField as error:
        raise typer.BadParameter(error.args[0], param_hint=error.args[1]) from None
    except (FileError, EmbeddedError, Problem, Unavailable, Unsuitable, OSError) as error:
        fail(str(error))
