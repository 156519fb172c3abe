"""`velocheck backtest`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from velocheck.cli import reading
from velocheck.cli.options import (
    DEFAULT_NAMESPACE,
    Archive,
    Data,
    From,
    Namespace,
    Rules,
    To,
    check_report_name,
    find_rules,
    load_rules,
    read_duration,
    say,
)


def command(
    context: typer.Context,
    file: reading.File = None,
    rules: Rules = None,
    maps: reading.Maps = None,
    events: reading.Events = None,
    labels: reading.Labels = None,
    all_fraud: reading.AllFraud = False,
    label_delay: reading.LabelDelay = "7d",
    against: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Other rules: list the decisions that they make differently.")
    ] = None,
    against_column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The column or the field with the old system's decisions, to compare with."),
    ] = None,
    compare_hop: Annotated[
        str | None,
        typer.Option(metavar="STEP", help="List the decisions that windows hopping by this step would get wrong."),
    ] = None,
    incidents: Annotated[
        bool, typer.Option("--incidents", help="List the incidents that would have opened, with their drafted rules.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write each decision with its features, as .csv, .jsonl or .parquet."),
    ] = None,
    with_inputs: Annotated[bool, typer.Option("--with-inputs", help="Add the label and the fields to --out.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write the report as a page with plots.")
    ] = None,
    in_full: Annotated[
        bool, typer.Option("--full-replay", help="Work out every aggregate again, even if the archive has its value.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    archive: Archive = None,
    data: Data = None,
    namespace: Namespace = DEFAULT_NAMESPACE,
    start: From = None,
    end: To = None,
    timezone: reading.Timezone = None,
    time_format: reading.TimeFormat = None,
    decimal_mark: reading.DecimalMark = None,
    encoding: reading.Encoding = None,
    skip_bad_rows: reading.SkipBadRows = False,
    values: reading.Values = None,
    strip_apostrophes: reading.StripApostrophes = False,
    sheet: reading.Sheet = None,
    header: reading.Header = None,
) -> None:
    """Replay a file of transactions, or the archive, through the rules. It touches no live state.

    A file is replayed in time order, and its columns fraud and status become feedback. The archive is replayed as it
    came, with its events, reports and list changes. With fraud labels, each rule gets its precision and recall.

    \b
    velocheck backtest payments.csv --map card_id=cc_num --report report.html
    velocheck backtest payments.csv --labels chargebacks.csv --map labels.id=Reference
    velocheck backtest --archive postgresql://db/velocheck --from 2026-03-01 --rules next
    """
    import gc

    from velocheck.answers import to_json
    from velocheck.backtest.old_system import OldSystem
    from velocheck.backtest.output import FORMATS
    from velocheck.backtest.recording import Stretch
    from velocheck.backtest.run import Backtest, backtest
    from velocheck.backtest.terminal import print_report

    label_delay_ms = read_duration(label_delay, "--label-delay")
    hop_ms = None if compare_hop is None else read_duration(compare_hop, "--compare-hop")
    if hop_ms == 0:
        raise typer.BadParameter("the step must be longer than 0", param_hint="--compare-hop")
    if out and out.suffix.lower() not in FORMATS:
        raise typer.BadParameter(f"the name must end in one of {', '.join(FORMATS)}", param_hint="--out")
    if with_inputs and not out:
        raise typer.BadParameter("it goes with --out", param_hint="--with-inputs")
    check_report_name(report)
    old_system = None
    if against_column is not None:
        if against or not against_column.strip():
            cause = "a backtest has one other side, so leave out --against" if against else "the name is empty"
            raise typer.BadParameter(cause, param_hint="--against-column")
        try:
            old_system, context.params["values"] = OldSystem.of(against_column, values or ())
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--value") from None
    ruleset, other = load_rules(find_rules(rules)), load_rules(against) if against else None
    inputs = [
        *filter(None, [file, labels]),
        *(Path(each.partition("=")[2]) for each in events or ()),
        *ruleset.files,
        *(other.files if other else ()),
    ]
    for flag, path in (("--out", out), ("--report", report)):
        if path and path.exists() and any(known.exists() and path.samefile(known) for known in inputs):
            raise typer.BadParameter("that would overwrite a file that the backtest reads", param_hint=flag)

    gc.set_threshold(100_000)  # Rows hold no cycles, and the collector would walk each chunk many times over.
    with reading.plain_errors(), ExitStack() as stack:
        taken = () if context.params["values"] else ("values",)
        source = reading.choose_source(context, [ruleset, *filter(None, [other])], stack, taken)
        if isinstance(source, Stretch):
            source = source._replace(against_column=against_column)
        else:
            source = replace(source, against_column=against_column)
        label_file = reading.choose_labels(context.params, label_delay_ms)
        job = Backtest(
            source,
            ruleset,
            label_delay_ms,
            other,
            hop_ms,
            out,
            report,
            with_inputs,
            label_file,
            old_system,
            incidents,
            in_full,
        )
        found = backtest(job)
    for note in found.notes:
        say(f"note: {note}")
    if as_json:
        typer.echo(to_json(found))
    else:
        print_report(found)
