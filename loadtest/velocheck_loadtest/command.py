"""`velocheck loadtest`"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from velocheck.cli.options import check_report_name, fail, find_rules, load_rules, read_duration, say

if TYPE_CHECKING:
    from velocheck_loadtest.results import Result
    from velocheck_loadtest.trials import Plan
    from velocheck_rules import RuleSet

_WARM_PAYMENTS = 200_000
_LONGEST_WARM_MS = 400 * 86_400_000


def _milliseconds(text: str, option: str) -> int:
    milliseconds = read_duration(text, option)
    if milliseconds <= 0:
        raise typer.BadParameter("it must be longer than 0", param_hint=option)
    return milliseconds


def _check_url(url: str | None) -> str | None:
    if url is None:
        return None
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        usable = False
    if not usable or parts.query or parts.fragment:
        raise typer.BadParameter("expected an address such as http://127.0.0.1:8000, or https:// for TLS")
    if "@" in parts.netloc:
        raise typer.BadParameter("give the key with VELOCHECK_API_KEY or --api-key, not in the address")
    return parts.geturl()


def _check_key(key: str | None) -> str | None:
    if key and not (key.strip().isascii() and key.strip().isprintable()):
        raise typer.BadParameter("a key is one line of ASCII text")
    return key and key.strip()


def _check_report(path: Path | None) -> Path | None:
    check_report_name(path)
    if path and not path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {path.parent}")
    return path


def command(
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            callback=_check_url,
            help="The server to load, which will count the simulated payments. Default: a private one.",
        ),
    ] = None,
    rate: Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="Requests a second.")] = 1000,
    duration: Annotated[str, typer.Option(metavar="TIME", help="How long to send for, at each rate.")] = "60s",
    slo_p999: Annotated[str, typer.Option("--slo-p999", metavar="TIME", help="The limit on p99.9.")] = "250ms",
    find_max: Annotated[
        bool, typer.Option("--find-max", help="Search, from --rate, for the highest rate that holds the SLO.")
    ] = False,
    grpc: Annotated[bool, typer.Option("--grpc", help="Use gRPC. --url then names the gRPC port.")] = False,
    file: Annotated[
        Path | None, typer.Option(metavar="PAYLOADS", help="Send these JSON payloads, with fresh ids and times.")
    ] = None,
    feedback: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="Send a report on this share of the payments.")
    ] = 0,
    warm: Annotated[bool, typer.Option("--warm", help="Fill the longest window with payments first.")] = False,
    warm_payments: Annotated[
        int | None, typer.Option(min=1, max=100_000_000, metavar="N", help="How many --warm sends. Default: 200000.")
    ] = None,
    api_key: Annotated[
        str | None,
        typer.Option(envvar="VELOCHECK_API_KEY", metavar="KEY", callback=_check_key, help="The server's bearer key."),
    ] = None,
    rules: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The server's rules. Default: ./rules, else the packaged set."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", dir_okay=False, callback=_check_report, help="Write a page with plots."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Send simulated payments, or your own, at a fixed rate, and exit 1 if p99.9 misses the SLO.

    Latency counts from when a request was due, so a stall is not hidden. Errors and degraded answers are misses.

    \b
    Examples:
      velocheck loadtest --rate 1000 --duration 30s --report load.html
      velocheck loadtest --file payloads.jsonl --warm --feedback 0.1
      velocheck loadtest --find-max --slo-p999 25ms
    """
    import msgspec

    from velocheck_loadtest import trials, wording
    from velocheck_loadtest.payloads import Payloads
    from velocheck_loadtest.processes import RunError, unwind_on_termination
    from velocheck_loadtest.traffic import Traffic

    if find_spec("locust") is None:
        fail("this installation has no Locust: pip install locust")
    warm_count = warm_payments or _WARM_PAYMENTS * warm
    if url and rules and not (file or warm_count):
        raise typer.BadParameter("--rules is for the private server, --file and --warm; the one at --url has its own")
    duration_ms = _milliseconds(duration, "--duration")
    slo_p999_ms = _milliseconds(slo_p999, "--slo-p999")
    unwind_on_termination()
    try:
        path = find_rules(rules) if file or warm_count or not url else None
        ruleset = load_rules(path) if path else None
        traffic = Traffic(Payloads.read(file, ruleset) if file and ruleset else None, warm_count)
        with _target(url, path, grpc) as address:
            plan = trials.Plan(address, grpc, api_key, duration_ms, slo_p999_ms, traffic, feedback, find_max)
            if warm_count and ruleset:
                _warm(plan, ruleset)
            results = _search(plan, rate) if find_max else [_trial(plan, rate)]
    except RunError as error:
        fail(str(error))

    best = trials.best(results)
    shown = best or results[-1]
    headline = wording.search_verdict(best, results) if find_max else wording.verdict(shown)
    if as_json:
        found = {"max_rate": best and best.rate, "trials": results}
        typer.echo(msgspec.json.encode(found if find_max else shown))
    else:
        typer.echo(wording.summary(shown, headline))
    if as_json and (caveat := wording.caveat(shown)):
        say(caveat)
    if report:
        target = f"{url or 'a private server'}, over {'gRPC' if grpc else 'HTTP'}"
        _write_report(report, shown, target, headline, results if find_max else [])
    if not (best if find_max else shown.slo_held):
        raise typer.Exit(1)


@contextmanager
def _target(url: str | None, rules: Path | None, grpc: bool) -> Iterator[str]:
    from velocheck_loadtest.processes import LOOPBACK, private_server

    if url or rules is None:
        yield str(url)
        return
    say("Starting a private server")
    with private_server(rules, grpc=grpc) as server:
        yield f"http://{LOOPBACK}:{server.grpc_port or server.port}"


def _warm(plan: "Plan", ruleset: "RuleSet") -> None:
    from velocheck.backtest.progress import Progress
    from velocheck.engine import histories
    from velocheck_loadtest.warming import warm
    from velocheck_rules import format_duration

    kept_ms = [history.keep_ms - ruleset.settings.late_ms for history in histories(ruleset).values()]
    length_ms = min(max([*kept_ms, 60_000]), _LONGEST_WARM_MS)
    say(f"Filling {format_duration(length_ms)} of history with {plan.traffic.warm:,} payments")
    with Progress().task("Filling", plan.traffic.warm) as advance:
        warm(plan, length_ms, advance)


def _trial(plan: "Plan", rate: int) -> "Result":
    from velocheck_loadtest.trials import run_trial
    from velocheck_rules import format_duration

    say(f"Sending {rate:,} a second for {format_duration(plan.duration_ms)} to {plan.url}")
    return run_trial(plan, rate)


def _search(plan: "Plan", start: int) -> list["Result"]:
    from velocheck_loadtest import trials, wording

    def trial(rate: int) -> "Result":
        result = _trial(plan, rate)
        say(f"  {wording.progress(result)}")
        return result

    return trials.search(trial, start)


def _write_report(path: Path, result: "Result", target: str, headline: str, searched: list["Result"]) -> None:
    from velocheck_loadtest.report import render

    try:
        path.write_text(render(result, target, headline, searched), encoding="utf-8")
    except OSError as error:
        fail(f"cannot write {path}: {error.strerror}")
    say(f"Wrote {path}")
