"""The decision log: the ids of decisions in the order in which they were stored."""

import asyncio
import re
from itertools import chain
from typing import NamedTuple

from velocheck_state.constants import ID_CHARS
from velocheck_state.decisions.records import Record
from velocheck_state.keys import Keys
from velocheck_state.link import Link
from velocheck_state.parts import Parts

_PLACE = r"[0-9]{1,18}-[0-9]{1,18}\.[0-9]{1,6}(\.[0-9]{1,9})?"
_CURSOR = re.compile(f"{_PLACE}(_{_PLACE})*")
_CLOCK_SLACK_MS = 500


class Logged(NamedTuple):
    cursor: str
    key: bytes

    def is_about(self, record: Record) -> bool:
        """An id can be used again once it is forgotten, and its new record is then younger than this entry."""
        return record.arrived_ms <= int(self.cursor.partition("-")[0]) + _CLOCK_SLACK_MS


class _Place(NamedTuple):
    """These compare in the order of the whole log."""

    ms: int
    serial: int
    part: str
    at: int

    @classmethod
    def read(cls, text: str) -> "_Place":
        ms, serial, at, *part = re.split(r"[-.]", text)
        return cls(int(ms), int(serial), "".join(part), int(at))

    @property
    def entry(self) -> str:
        return f"{self.ms}-{self.serial}"

    def __str__(self) -> str:
        return f"{self.entry}.{self.at}.{self.part}".removesuffix(".")


class Log:
    """Each part has a stream whose entries each hold the `ids` that one call finished. They are merged by their times.

    A place is `<entry id>.<index in it>`, and then `.<part>` unless that is the head. Going backwards, a cursor is one
    place. Going forwards it is the latest place in each part, the last read first, since any part may yet gain an entry
    that is older than another's. Other fields, and entries with no `ids`, are passed over.
    """

    def __init__(self, link: Link, keys: Keys, parts: Parts) -> None:
        self._link = link
        self._keys = keys
        self._parts = parts

    @staticmethod
    def is_cursor(text: str) -> bool:
        return _CURSOR.fullmatch(text) is not None

    @staticmethod
    def cursor_at(ms: int) -> str:
        """The place of what was stored at this time."""
        return f"{max(ms, 0)}-0.0"

    async def read(self, cursor: str | None, limit: int, backwards: bool = False) -> list[Logged]:
        """Up to `limit` entries beyond `cursor`. Fewer means that the end has been reached."""
        places = list(map(_Place.read, cursor.split("_"))) if cursor else []
        parts = await self._parts.all()
        starts = dict.fromkeys(parts, places[0]) if backwards and places else {each.part: each for each in places}
        reads = [self._read_part(name, starts.get(name), limit, backwards) for name in parts]
        found = sorted(chain.from_iterable(await asyncio.gather(*reads)), reverse=backwards)[:limit]
        if backwards:
            return [Logged(str(place), key) for place, key in found]
        reached = {place.part: str(place) for place in reversed(places)}
        logged = []
        for place, key in found:
            reached.pop(place.part, None)
            reached[place.part] = str(place)
            logged.append(Logged("_".join(reversed(reached.values())), key))
        return logged

    async def holds(self, cursor: str) -> bool:
        place = _Place.read(cursor.partition("_")[0])
        return bool(await self._link.call("XRANGE", self._keys.part(place.part).log, place.entry, place.entry))

    async def _read_part(
        self, part: str, beyond: _Place | None, limit: int, backwards: bool
    ) -> list[tuple[_Place, bytes]]:
        command, start, end = ("XREVRANGE", "+", "-") if backwards else ("XRANGE", "-", "+")
        start = beyond.entry if beyond else start
        stream = self._keys.part(part).log
        found: list[tuple[_Place, bytes]] = []
        while len(found) < limit:
            entries = await self._link.call(command, stream, start, end, "COUNT", min(limit + 1, 100))
            if not entries:
                break
            for entry, fields in entries:
                ids = dict(zip(fields[::2], fields[1::2], strict=True)).get(b"ids", b"")
                ms, serial = map(int, entry.split(b"-"))
                for at in range(len(ids) // ID_CHARS):
                    place = _Place(ms, serial, part, at)
                    if beyond is None or (place < beyond if backwards else place > beyond):
                        found.append((place, self._keys.records + ids[at * ID_CHARS : (at + 1) * ID_CHARS]))
            start = f"({entry.decode()}"
        return found
