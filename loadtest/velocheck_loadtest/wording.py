"""A result in words, for the terminal and the HTML report alike."""

from velocheck_loadtest.results import MISSES_ONE_IN, Result

OUTCOMES = {True: "held", False: "missed", None: "undecided"}
_TOO_FEW = f"p99.9 takes at least {MISSES_ONE_IN:,} requests, so make the run longer"


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{round(value, 4):.3g}"


def outcome(result: Result) -> str:
    return OUTCOMES[result.slo_held]


def progress(result: Result) -> str:
    """One run of a search, on one line."""
    line = f"{outcome(result)}: p99.9 {number(result.p999_ms)} ms, {result.misses:,} misses in {result.requests:,}"
    return f"{line}, but the archive fell behind" if result.slo_held and result.archive_fell_behind else line


def verdict(result: Result) -> str:
    why = _TOO_FEW if result.slo_held is None else f"p99.9 within {number(result.slo_p999_ms)} ms"
    return f"SLO {outcome(result)} at {number(result.rate)} a second ({why})"


def search_verdict(best: Result | None, trials: list[Result]) -> str:
    lowest = number(min(trial.rate for trial in trials))
    if best is None and any(trial.slo_held for trial in trials):
        return f"The archive fell behind at every rate that held the SLO, down to {lowest} a second"
    if best is None and any(trial.slo_held is None for trial in trials):
        return f"SLO undecided at the rates that had no miss ({_TOO_FEW})"
    if best is None:
        return f"SLO missed at every rate tried, down to {lowest} a second"
    above = [trial for trial in trials if trial.rate > best.rate]
    found = f"Highest rate that held the SLO: {number(best.rate)} a second"
    if any(trial.slo_held for trial in above):
        return f"{found}. Above that, the archive fell behind"
    if above and min(above, key=lambda trial: trial.rate).generator.kept_up:
        return found
    limit = "the generator could not keep up with more" if above else "the search ended before any rate missed"
    return f"{found}. The server may hold more: {limit}"


def percentiles(result: Result) -> dict[str, str]:
    values = {"p50": result.p50_ms, "p99": result.p99_ms, "p99.9": result.p999_ms, "max": result.max_ms}
    return {name: f"{number(value)} ms" for name, value in values.items()}


def details(result: Result) -> dict[str, str]:
    kinds = f"{result.slow:,} slow, {result.degraded:,} degraded, {sum(result.errors.values()):,} errors"
    generator = result.generator
    reports = result.reports
    lag_ms = result.archive_lag_ms
    behind = ", so it cannot keep this rate" * result.archive_fell_behind
    lines = {
        "requests": f"{result.requests:,}",
        "misses": f"{result.misses:,} of {result.misses_allowed:,} allowed ({kinds})",
        "errors": ", ".join(f"{count:,} x {cause}" for cause, count in result.errors.items()),
        "reports": reports and f"{reports.sent:,} sent, {reports.failed:,} failed, p99.9 {number(reports.p999_ms)} ms",
        "stayed null": ", ".join(result.null_features),
        "archive": "" if lag_ms is None else f"{number(lag_ms)} ms behind at the end{behind}",
        "generator": f"{generator.cpu_share:.0%} of a core, p99.9 lag {number(generator.lag_p999_ms)} ms",
    }
    return {label: text for label, text in lines.items() if text}


def caveat(result: Result) -> str | None:
    if result.generator.kept_up:
        return None
    return (
        "The generator could not keep up, so these latencies include its own delays and overstate the server's. "
        "Give it a core of its own, or lower the rate."
    )


def summary(result: Result, headline: str) -> str:
    latency = "   ".join(f"{name} {value}" for name, value in percentiles(result).items())
    lines = [f"{label:<11} {text}" for label, text in {"latency": latency, **details(result)}.items()]
    return "\n".join(filter(None, [*lines, caveat(result), headline]))
