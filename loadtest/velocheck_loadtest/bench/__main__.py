"""The benchmark command."""

import argparse
import os
import platform
import re
import signal
import sys
import tempfile
import time
import traceback
from datetime import date
from pathlib import Path

import psutil
from redis import Redis

from velocheck_loadtest.bench import report
from velocheck_loadtest.bench.lab import Lab
from velocheck_loadtest.bench.scenarios import SCENARIOS
from velocheck_loadtest.bench.sides import info
from velocheck_loadtest.bench.versions import unpack
from velocheck_loadtest.processes import RunError, unwind_on_termination
from velocheck_state.embedded import EmbeddedRedis

_LONGEST_SCENARIO_S = 20 * 60


class _OutOfTime(BaseException):
    """It is no `Exception`, so that no library takes it for a fault of its own and tries again."""


def main() -> int:
    arguments = _parse()
    unwind_on_termination()
    signal.signal(signal.SIGALRM, _give_up)
    with tempfile.TemporaryDirectory(prefix="velocheck-bench-") as folder:
        try:
            other = unpack(arguments.against, Path(folder, "other")) if arguments.against else None
            _show("machine", _machine(), arguments.write)
        except RunError as error:
            print(error, file=sys.stderr)
            return 1
        lab = Lab(Path(folder), arguments.quick, arguments.peers, other)
        failed = [name for name in arguments.scenarios or SCENARIOS if not _run(lab, name, arguments.write)]
    if failed:
        print(f"Failed: {' '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def _parse() -> argparse.Namespace:
    listing = [f"  {name:<12} {scenario.__doc__}" for name, scenario in SCENARIOS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m velocheck_loadtest.bench",
        description="Measure velocheck beside its peers, on loopback. Run nothing else meanwhile.",
        epilog="\n".join(["scenarios:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="default: all")
    parser.add_argument("--against", metavar="COMMIT", help="also run the code of this commit, and print the ratios")
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), metavar="DIR", help="beava's environment")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--quick", action="store_true", help="the smallest sizes, only to see that scenarios work")
    either.add_argument("--write", type=Path, metavar="PAGE", help="put each table in its place on this page")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario {unknown[0]!r}; choose from {', '.join(SCENARIOS)}")
    if arguments.write and not arguments.write.is_file():
        parser.error(f"there is no page {arguments.write}")
    return arguments


def _run(lab: Lab, name: str, page: Path | None) -> bool:
    """Says whether the scenario gave its table. That is shown at once, so that a later failure cannot lose it."""
    print(f"== {name}\n", flush=True)
    os.sync()  # What the last scenario left unwritten would slow this one's disk.
    start = time.monotonic()
    signal.alarm(_LONGEST_SCENARIO_S)
    try:
        with lab.apart():
            ours, theirs = report.split(SCENARIOS[name](lab), lab.other)
            _show(name, report.markdown(ours), page)
            if lab.other and theirs:
                print(f"{report.comparison(ours, theirs, lab.other)}\n", flush=True)
    except (Exception, _OutOfTime) as error:
        print(error if isinstance(error, RunError) else traceback.format_exc(), file=sys.stderr, flush=True)
        return False
    finally:
        signal.alarm(0)
    print(f"Took {time.monotonic() - start:.0f} s.\n", flush=True)
    return True


def _show(name: str, block: str, page: Path | None) -> None:
    print(f"{block}\n", flush=True)
    if page:
        report.write(page, name, block)


def _give_up(*_: object) -> None:
    raise _OutOfTime(f"the scenario took over {_LONGEST_SCENARIO_S} s")


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    with EmbeddedRedis(None) as server, Redis.from_url(server.url) as redis:
        about = info(redis, "server")
    store = f"Valkey {about['valkey_version']}" if "valkey_version" in about else f"Redis {about['redis_version']}"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (
        f"Measured on {date.today()}, on {cores} cores of {model[1] if model else platform.processor()} with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB ({platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, {store})."
    )


if __name__ == "__main__":
    sys.exit(main())
