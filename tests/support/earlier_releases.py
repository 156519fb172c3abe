"""An earlier release's engine in a process of its own. Run as a program, this file is that process."""

import asyncio
import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

COMMITS = {1: "a12ad8a", 2: "837cd90"}
_ANSWER = ("id", "features", "warnings", "duplicate", "degraded", "decision")


def unpack(release, folder):
    """Gives the environment in which Python imports that release, or None if this clone lacks it."""
    command = ["git", "archive", COMMITS[release]]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        return None
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    paths = os.pathsep.join(str(folder / package) for package in ("service", "rules", "state", "loadtest"))
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("COVERAGE", "VELOCHECK_"))}
    return inherited | {"PYTHONPATH": paths}


@contextmanager
def engine_of(env, ruleset, url, namespace, is_killed=False):
    """Gives a function like `Engine.run`. Raises RuntimeError if the engine refuses to start."""
    with subprocess.Popen([sys.executable, "-P", __file__], env=env, stdin=-1, stdout=-1) as process:

        def send(message):
            pickle.dump(message, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        if refusal := send((dict(ruleset.sources), url, namespace)):
            raise RuntimeError(refusal)
        yield lambda steps: send(
            [(type(step).__name__, getattr(step, "event_type", None), step.body) for step in steps]
        )
        if is_killed:
            process.kill()


def _reply(message):
    pickle.dump(message, sys.stdout.buffer)
    sys.stdout.flush()


async def _serve():
    from velocheck import engine as steps
    from velocheck_rules import load_sources
    from velocheck_state.link import Unsuitable

    if not hasattr(steps, "OtherEvent"):
        steps.OtherEvent = steps.Record  # That was its name in release 1.
    sources, url, namespace = pickle.load(sys.stdin.buffer)
    try:
        async with steps.open_engine(load_sources(sources, Path()), url, namespace) as engine:
            _reply(None)
            while await asyncio.to_thread(sys.stdin.buffer.peek):
                batch = [getattr(steps, kind)(*filter(None, rest)) for kind, *rest in pickle.load(sys.stdin.buffer)]
                results = await engine.run(batch)
                assert not any(isinstance(result, Exception) for result in results), results
                _reply([SimpleNamespace(**{name: getattr(each, name, None) for name in _ANSWER}) for each in results])
    except Unsuitable as error:
        _reply(str(error))


if __name__ == "__main__":
    asyncio.run(_serve())
