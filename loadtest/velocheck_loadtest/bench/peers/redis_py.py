"""The `velocheck` command, with redis-py carrying the calls in place of the link's own connection.

It uses redis-py in its fastest way: one connection, on which one task writes and another reads, so that no call waits
for an earlier one's reply as it would behind a `Pipeline`. It handles no fault, and is only for measuring.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any, Self
from unittest.mock import patch

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ResponseError

from velocheck.cli import main
from velocheck_state.link import ReplyError, Script
from velocheck_state.link.base import Argument, fail
from velocheck_state.link.handshake import Server
from velocheck_state.link.url import Address


class RedisPyConnection:
    fault = None

    def __init__(self, address: Address, *_: object) -> None:
        self.address = address
        self.lost = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._unsent: list[tuple[Argument, ...]] = []
        self._open: deque[asyncio.Future[Any]] = deque()
        self._has_unsent = asyncio.Event()
        self._loaded: set[Script] = set()

    def take_over(self, server: Server) -> Self:
        opened = server.connection
        self._tasks = [asyncio.create_task(self._write(opened)), asyncio.create_task(self._read(opened))]
        return self

    def call(self, command: str, *args: Argument) -> asyncio.Future[Any]:
        self._unsent.append((command, *args))
        self._open.append(future := self._loop.create_future())
        self._has_unsent.set()
        return future

    def run(self, script: Script, keys: Sequence[bytes], args: Sequence[Argument]) -> asyncio.Future[Any]:
        function = script.function
        if script not in self._loaded:
            self._loaded.add(script)
            self.call("FUNCTION" if function else "SCRIPT", "LOAD", (function or script).source).cancel()
        if function:
            return self.call("FCALL", function.name, len(keys), *keys, *args)
        return self.call("EVALSHA", script.sha, len(keys), *keys, *args)

    def flush(self) -> None:
        """redis-py writes only from a coroutine, so the calls go out in the next turn of the event loop."""

    def abort(self, fault: str) -> None:
        for task in self._tasks:
            task.cancel()

    async def _write(self, opened: AbstractConnection) -> None:
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            commands = self._unsent
            self._unsent = []
            await opened.send_packed_command(opened.pack_commands(commands), check_health=False)

    async def _read(self, opened: AbstractConnection) -> None:
        while True:
            try:
                reply = await opened.read_response()
            except ResponseError as error:
                fail(self._open.popleft(), ReplyError(str(error)))
            else:
                if not (future := self._open.popleft()).done():
                    future.set_result(reply)


if __name__ == "__main__":
    with patch("velocheck_state.link.node.Connection", RedisPyConnection):
        main()
