"""The key that says which storage format a namespace has, and the move from an earlier one.

The marker goes from `1` or `2` to `3`. If entities have to be converted, it says `3 (migrating)` until they all are.
Earlier releases refuse to start on either, and whoever finds a migration unfinished takes it up.
"""

import asyncio
import logging
from time import monotonic

from velocheck_state import scripts
from velocheck_state.constants import LONGEST_MS
from velocheck_state.keys import Keys
from velocheck_state.link import Link, Unsuitable
from velocheck_state.migrations import earlier_servers, format_1, format_2

FORMAT = 3
"""Changing a key name, a digest or a packed layout needs a new storage format, with a migration."""
LEASE_MS = 5000
"""One process converts while the others wait. If it is not heard from for this long, another starts again."""

_CURRENT = b"%d" % FORMAT
_MIGRATING = b"%d (migrating)" % FORMAT
_FORMATS = {b"1": 1, b"2": 2, _MIGRATING: FORMAT, _CURRENT: FORMAT}
_WAIT_S = 0.1
_REPORT_EVERY_S = 10

log = logging.getLogger("velocheck.migrations")


class FormatMarker:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys
        self._lease = keys.prefix + b"migrating"

    async def read(self) -> int | None:
        """None for a namespace that is not in use. Raises `Unsuitable` for a format that this release cannot read."""
        stored = await self._stored()
        return None if stored is None else _FORMATS[stored]

    async def open(self) -> bool:
        """Must come before any write, and is repeated at each heartbeat. Gives whether the namespace was in use.

        It migrates an earlier format, and raises `Unsuitable` if a server of an earlier release is still running.
        """
        stored = await self._stored()
        was_in_use = stored is not None
        while stored != _CURRENT:
            if stored is None:
                await self._link.call("SET", self._keys.format, _CURRENT, "PX", LONGEST_MS, "NX")
            elif stored == _MIGRATING:
                await self._convert_or_wait()
            else:
                await self._take_over(stored)
            stored = await self._stored()
        await self._link.call("PEXPIRE", self._keys.format, LONGEST_MS)
        return was_in_use

    async def _stored(self) -> bytes | None:
        stored: bytes | None = await self._link.call("GET", self._keys.format)
        if stored is not None and stored not in _FORMATS:
            raise Unsuitable(
                f"the namespace {self._keys.namespace!r} holds storage format {stored.decode(errors='replace')}, and "
                f"this velocheck reads formats up to {FORMAT}: run the release that wrote it or a later "
                "one, or choose another --namespace"
            )
        return stored

    async def _take_over(self, earlier: bytes) -> None:
        """Shuts earlier releases out of the namespace, unless one is running."""
        is_renewed = await earlier_servers.is_renewed(self._link, self._keys)
        if await self._stored() != earlier:  # Another server of this release was quicker, and it renews the keys too.
            return
        if is_renewed:
            raise Unsuitable(
                f"a server of an earlier release is running on the namespace {self._keys.namespace!r}, and this one "
                f"cannot run beside it: it moves the data from storage format {earlier.decode()} to {FORMAT}, which "
                "that server cannot read. Stop every earlier `serve`, `consume` and `backfill`, then start this again"
            )
        await format_2.LongFences(self._link, self._keys).expect()
        await format_2.empty_pending_set(self._link, self._keys)
        has_old_entities = earlier == b"1" or await format_1.may_remain(self._link, self._keys)
        if await self._replace(earlier, _MIGRATING if has_old_entities else _CURRENT):
            log.info("The data moves to storage format %d, on which earlier releases do not start", FORMAT)

    async def _convert_or_wait(self) -> None:
        """The lease only saves work. Two that convert at once do no harm."""
        if not await self._link.call("SET", self._lease, 1, "PX", LEASE_MS, "NX"):
            await asyncio.sleep(_WAIT_S)
            return
        seen = 0
        reported = monotonic()
        async for count in format_1.convert(self._link, self._keys):
            seen += count
            await self._link.call("PEXPIRE", self._lease, LEASE_MS)
            if monotonic() - reported > _REPORT_EVERY_S:
                reported = monotonic()
                log.info("Moving to storage format %d: %d keys so far", FORMAT, seen)
        await self._replace(_MIGRATING, _CURRENT)
        await self._link.call("DEL", self._lease)
        log.info("The data is in storage format %d, after a look at %d keys", FORMAT, seen)

    async def _replace(self, expected: bytes, marker: bytes) -> bool:
        return bool(await self._link.run(scripts.REPLACE, [self._keys.format], [expected, marker, LONGEST_MS]))
