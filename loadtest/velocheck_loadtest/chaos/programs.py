"""Child processes that can be killed, frozen and started again."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import psutil

from velocheck_loadtest.chaos.plan import PATIENCE_S
from velocheck_loadtest.processes import RunError
from velocheck_state.embedded.child import Child
from velocheck_state.windows.straight import SWITCH


class Program:
    """Its output goes to `<name>.log` in its folder."""

    def __init__(self, name: str, folder: Path, command: Sequence[object]) -> None:
        self.name = name
        self.log = folder / f"{name}.log"
        self._command = [str(part) for part in command]
        self.start()

    def start(self) -> None:
        # An inherited setting could point the run at a real Redis, or ask it for keys.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("VELOCHECK_")}
        environment["VELOCHECK_GRPC_PORT"] = "0"
        environment[SWITCH] = os.environ.get(SWITCH, "1")
        self.child = Child(self._command, self.log.parent, self.log, environment=environment)

    def kill(self) -> None:
        self.child.kill()

    def last_words(self) -> str:
        return f"{self.name} ended by itself:\n{self.log.read_text(errors='replace')[-2000:]}"

    async def until(self, condition: Callable[[], Awaitable[object]], what: str) -> None:
        """Waits for something that only this program can bring about."""

        async def alive_and_true() -> object:
            if not self.child.running:
                raise RunError(self.last_words())
            return await condition()

        await until(alive_and_true, f"{self.name} to {what}")


async def until(condition: Callable[[], Awaitable[object]], what: str, patience_s: float = PATIENCE_S) -> None:
    try:
        async with asyncio.timeout(patience_s):
            while not await condition():
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise RunError(f"waited {patience_s} s for {what}") from None


async def freeze(pid: int, seconds: float) -> None:
    process = psutil.Process(pid)
    process.suspend()
    try:
        await asyncio.sleep(seconds)
    finally:
        process.resume()
