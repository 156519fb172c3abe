"""What an export asks of Redis before it reads: whether there is an archive, and whether that has caught up."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from velocheck.export import earlier
from velocheck.export.cursor import Cursor, Written
from velocheck_state import Keys, State
from velocheck_state.link import connect

_CATCH_UP_S = 3.0
_POLL_S = 0.05

log = logging.getLogger("velocheck.export")


@asynccontextmanager
async def open_namespace(url: str, namespace: str) -> AsyncIterator["Namespace"]:
    link = await connect(url, stall_s=2.0)
    try:
        yield Namespace(State(link, Keys(namespace)))
    finally:
        await link.close()


class Namespace:
    """It writes nothing."""

    def __init__(self, state: State) -> None:
        self._state = state

    async def has_been_used(self) -> bool:
        """Every engine marks its namespace with the storage format when it starts."""
        return await self._state.link.call("GET", self._state.keys.format) is not None

    async def has_archive(self) -> bool:
        return (await self._state.journal.state()).has_archive

    async def has_lapsed(self) -> bool:
        """Whether the servers have gone on without an archive, and so log their decisions in Redis."""
        return not await self.has_archive() and bool(await self._state.log.read(None, 1))

    async def logged(self, cursor: Cursor) -> Written | None:
        """What the log says of the rows behind a cursor, if that is one which release 2 left in it."""
        if isinstance(cursor, str) and self._state.log.is_cursor(cursor):
            return await earlier.by_the_log(self._state, cursor)
        return None

    async def wait_for_archive(self) -> None:
        """Gives the archive a moment to copy what has been answered so far."""
        state = first = await self._state.journal.state()
        give_up = monotonic() + _CATCH_UP_S
        while state.waiting_since(first):
            if monotonic() > give_up:
                log.warning(
                    "the archive is %.0f s behind, so the newest rows wait for a later run", state.lag_ms / 1000
                )
                return
            await asyncio.sleep(_POLL_S)
            state = await self._state.journal.state()
