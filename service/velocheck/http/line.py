"""The line in which connections wait to begin a pipelined request."""

import asyncio
from collections.abc import Callable
from itertools import islice

_EACH_TURN = 4


class Line:
    """Makes only a few calls in each turn of the event loop, so that many pipelines cannot crowd out other clients."""

    def __init__(self) -> None:
        self._waiting: dict[Callable[[], None], None] = {}

    def join(self, call: Callable[[], None]) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._serve)
        self._waiting[call] = None

    def _serve(self) -> None:
        first = list(islice(self._waiting, _EACH_TURN))
        for call in first:
            del self._waiting[call]
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._serve)
        for call in first:
            call()
