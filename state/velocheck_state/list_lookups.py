"""What payments read of the managed lists on a cluster, where each list lies whole on one primary.

The worker's copy answers, unless the entry's flag (list_flags.py) shows a change that the copy may lack. Only then, or
if the copy cannot tell, is the list's own primary asked.
"""

from collections.abc import Callable, Collection, Sequence
from math import inf
from typing import Any, NamedTuple

from velocheck_state import scripts
from velocheck_state.keys import Keys, with_guard
from velocheck_state.link import Item, Link
from velocheck_state.list_flags import ListFlags

Question = tuple[bytes, bytes]
"""A list's key, and the text of an entry."""
Reading = Sequence[Any]
"""What `look_up` in lua/lib/list_feed.lua gives. The entry's value comes first."""


class Copy(NamedTuple):
    """It has every change that was made by `current_at`, on the monotonic clock, when the list had this `version`.

    `get` gives an entry's value, b"" if there is none, or None if it cannot tell.
    """

    current_at: float
    version: bytes
    get: Callable[[bytes], bytes | None]


class ListLookups:
    def __init__(self, link: Link, keys: Keys, flags: ListFlags) -> None:
        self._link = link
        self._keys = keys
        self._flags = flags
        self._copies: dict[bytes, Copy] = {}

    def trust(self, name: str, copy: Copy) -> None:
        self._copies[self._keys.managed_list(name)] = copy

    def distrust(self, name: str) -> None:
        self._copies.pop(self._keys.managed_list(name), None)

    async def read(self, questions: Collection[Question], may_lease: bool) -> dict[Question, Reading | Exception]:
        flagged = {text for key, text in questions if text and key in self._copies}
        changed_by = await self._flags.changed_by(flagged, may_lease)
        found: dict[Question, Reading | Exception] = {}
        for key, text in questions:
            copy = self._copies.get(key)
            if not text:
                found[key, text] = (b"", 0, b"")
            elif copy and changed_by.get(text, inf) < copy.current_at and (value := copy.get(text)) is not None:
                found[key, text] = (value, 0, copy.version)
        if others := [question for question in questions if question not in found]:
            items = [Item(*with_guard(key), (text,)) for key, text in others]
            found.update(zip(others, await self._link.run_each(scripts.LIST_LOOK_UP, (), items), strict=True))
        return found
