"""On a cluster, an event's lists are read before its visits. One visit beside its record then saves those readings,
so that whoever finishes the record decides on the same ones.
"""

from collections.abc import Mapping, Sequence

import msgpack

from velocheck_state.constants import GIVEN_READING
from velocheck_state.keys import Keys
from velocheck_state.list_lookups import ListLookups, Question, Reading
from velocheck_state.windows.request import Request


class ListReader:
    def __init__(self, keys: Keys, lookups: ListLookups, may_lease: bool) -> None:
        self._keys = keys
        self._lookups = lookups
        self._may_lease = may_lease

    async def answered(self, lists_at: Sequence[int], requests: Sequence[Request]) -> Sequence[Request | Exception]:
        """Each request with its lists' readings in place of their entries, and one key in place of theirs."""
        if not lists_at:
            return requests
        questions = {(request[at], request.entry_in(at)) for request in requests for at in lists_at}
        found = await self._lookups.read(questions, self._may_lease)
        return [self._with_readings(lists_at, request, found) for request in requests]

    def _with_readings(
        self, lists_at: Sequence[int], request: Request, found: Mapping[Question, Reading | Exception]
    ) -> Request | Exception:
        answered = Request(request)
        key = self._keys.list_readings(request.record_key)
        for at in lists_at:
            reading = found[request[at], request.entry_in(at)]
            if isinstance(reading, Exception):
                return reading
            packed = msgpack.packb(reading, use_bin_type=False)  # Lua's MessagePack reads bytes only as text.
            answered[at : at + 2] = (key, b"%c%b" % (GIVEN_READING, packed))
        return answered
