"""Shows which primary of a cluster has lost data. Its part of the journal does not, unless that lost an item.

Each primary has a beacon: a key in one of its slots, which holds the archive's last `seq`. The archive remembers what
it has put there, so a beacon that is lower has gone back in time, and tells how far. A failover lowers it too,
since what the replica lacks may all have come after the beacon was last raised.
With no archive, each primary has a pulse instead: a counter that every worker raises, and remembers.
"""

import asyncio
from collections.abc import Callable, Collection, Mapping

from velocheck_state import scripts
from velocheck_state.constants import LONGEST_MS
from velocheck_state.keys import Keys
from velocheck_state.link import Link, slot_of
from velocheck_state.parts import name_in


class Beacons:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys
        self._pulses: dict[str, int] = {}

    async def advance(self, known: Mapping[str, int], seq: int) -> dict[str, int]:
        """Raises each beacon to `seq`, and gives what it holds then. One that is below the `known` value stays there.

        A primary that is down is left out.
        """
        names = list({*known, *(name_in(primary.slots) for primary in self._link.primaries if primary.slots)})
        calls = [
            self._link.run(scripts.BEACON, [self._keys.beacon(name)], [known.get(name, 0), seq, LONGEST_MS])
            for name in names
        ]
        replies = zip(names, await asyncio.gather(*calls, return_exceptions=True), strict=True)
        return {
            name: had if had < known.get(name, 0) else max(had, seq) for name, had in replies if isinstance(had, int)
        }

    async def has_gone_back(self) -> bool:
        """Raises each pulse, and gives whether one has lost a count that this process saw. A primary may be down."""
        names = list({*self._pulses, *(name_in(primary.slots) for primary in self._link.primaries if primary.slots)})
        counts = await asyncio.gather(*map(self._raise_pulse, names), return_exceptions=True)
        found = {name: each for name, each in zip(names, counts, strict=True) if isinstance(each, int)}
        has_gone_back = any(each <= self._pulses.get(name, 0) for name, each in found.items())
        self._pulses |= found
        return has_gone_back

    async def _raise_pulse(self, name: str) -> int:
        return int(await self._link.run(scripts.PULSE, [self._keys.pulse(name)], [LONGEST_MS]))

    def beside(self, names: Collection[str]) -> Callable[[bytes], bool]:
        """Tests whether a key lies on the primary of one of these beacons. With none, every key does."""
        wanted = set(map(slot_of, names))
        slots = {
            slot for primary in self._link.primaries if wanted.intersection(primary.slots) for slot in primary.slots
        }
        return lambda key: not slots or slot_of(key) in slots
