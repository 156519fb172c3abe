"""The benchmark command."""

import argparse
import os
import platform
import re
import resource
import sys
import tempfile
import time
import traceback
from datetime import date
from pathlib import Path

import msgspec
import psutil
from redis import Redis

from velocheck_loadtest.bench import report
from velocheck_loadtest.bench.figures import Entry
from velocheck_loadtest.bench.lab import Lab, Options
from velocheck_loadtest.bench.scenarios import LONG, SCENARIOS, release
from velocheck_loadtest.bench.sides import info
from velocheck_loadtest.processes import SOURCE_FOLDERS, RunError, unwind_on_termination
from velocheck_state.embedded import EmbeddedRedis

_RESULTS = Path("docs/performance.json")
_OPEN_FILES = 10_000


def main() -> int:
    arguments = _parse()
    results = arguments.results or _RESULTS
    names = arguments.scenarios or [name for name in SCENARIOS if name not in LONG]
    unwind_on_termination()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(_OPEN_FILES, most) if most > 0 else _OPEN_FILES, most))
    failed = []
    with tempfile.TemporaryDirectory(prefix="velocheck-bench-") as folder:
        lab = Lab(Options(arguments.quick, arguments.peers, arguments.file, arguments.map), Path(folder))
        for name in names:
            print(f"\n== {name}", flush=True)
            try:
                if name == "report":
                    _report(results)
                elif arguments.against:
                    with lab.stack:
                        print(report.describe(release.compare(lab, arguments.against)), flush=True)
                else:
                    entry = _run(lab, name)
                    print(f"{report.describe(entry.outcome)}\n\nTook {entry.seconds} s.", flush=True)
                    if arguments.results or not arguments.quick:
                        _save(results, _read(results) | {name: entry})
            except Exception as error:
                print(error if isinstance(error, RunError) else traceback.format_exc(), file=sys.stderr, flush=True)
                failed.append(name)
    if failed:
        print(f"\nFailed: {' '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def _parse() -> argparse.Namespace:
    listing = [f"  {name:<12} {scenario.__doc__}" for name, scenario in SCENARIOS.items()]
    listing.append(f"  {'report':<12} Write the saved results into the Markdown page of the same name, with plots.")
    parser = argparse.ArgumentParser(
        prog="python -m velocheck_loadtest.bench",
        description="Measure velocheck beside its peers, on loopback. Run nothing else meanwhile.",
        epilog="\n".join(["scenarios:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"default: all but {', '.join(LONG)}, report")
    parser.add_argument("--quick", action="store_true", help="seconds each, to see that they work; saves nothing")
    parser.add_argument("--results", type=Path, metavar="FILE", help=f"merge results into this; default: {_RESULTS}")
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), metavar="DIR", help="the peers' environment")
    parser.add_argument("--file", type=Path, help="transactions for the backtest scenario")
    parser.add_argument("--map", action="append", default=[], metavar="FIELD=COLUMN", help="for --file")
    parser.add_argument("--against", type=Path, metavar="DIR", help="with rate: compare with a checkout; saves nothing")
    arguments = parser.parse_intermixed_args()
    if arguments.against:
        if arguments.scenarios != ["rate"] or arguments.results:
            parser.error("--against goes with the scenario rate alone, and saves no results")
        if missing := [folder for folder in SOURCE_FOLDERS if not (arguments.against / folder).is_dir()]:
            parser.error(f"{arguments.against} is not a checkout of velocheck: it has no folder {missing[0]}")
        return arguments
    if unknown := [name for name in arguments.scenarios if name not in (*SCENARIOS, "report")]:
        parser.error(f"no scenario {unknown[0]!r}; choose from {', '.join(SCENARIOS)}, report")
    folder = (arguments.results or _RESULTS).parent
    if not folder.is_dir() and (arguments.results or not arguments.quick):
        parser.error(f"there is no folder {folder} for the results; run this in a checkout, or give --results")
    return arguments


def _run(lab: Lab, name: str) -> Entry:
    start = time.monotonic()
    with lab.stack:
        outcome = SCENARIOS[name](lab)
    return Entry(outcome, _machine(), date.today().isoformat(), round(time.monotonic() - start), lab.options.quick)


def _report(results: Path) -> None:
    entries, page = _read(results), results.with_suffix(".md")
    if not entries or not page.exists():
        raise RunError(f"a report needs results in {results}, and the page {page}")
    report.write_page(page, entries)
    print(f"Wrote {page}. Not measured: {', '.join(name for name in SCENARIOS if name not in entries) or 'nothing'}.")


def _read(results: Path) -> dict[str, Entry]:
    return msgspec.json.decode(results.read_bytes(), type=dict[str, Entry]) if results.exists() else {}


def _save(results: Path, entries: dict[str, Entry]) -> None:
    """One line for each scenario, so that measuring one again changes one line."""
    lines = [msgspec.json.encode({name: entries[name]})[1:-1] for name in SCENARIOS if name in entries]
    draft = results.with_suffix(".tmp")
    draft.write_bytes(b"{\n" + b",\n".join(lines) + b"\n}\n")
    draft.replace(results)


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    with EmbeddedRedis(None) as server, Redis.from_url(server.url) as redis:
        about = info(redis, "server")
    store = f"Valkey {about['valkey_version']}" if "valkey_version" in about else f"Redis {about['redis_version']}"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (
        f"{cores} cores of {model[1] if model else platform.processor()} with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB ({platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, {store})"
    )


if __name__ == "__main__":
    sys.exit(main())
