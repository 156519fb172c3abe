"""How far the archive has copied each part of the journal."""

from collections.abc import Mapping

import msgspec
import sqlalchemy as sa

from velocheck.archive.statements import get_state
from velocheck_state import HEAD


class Position(msgspec.Struct, array_like=True, frozen=True):
    """The archive has `added` items of the part that `began` then, up to its `entry`. This is a stored format.

    It has allowed for so many records `dropped` and `lapses`. The head's position is also that of the whole journal:
    it has the `former` heads that the archive followed, and the positions of the other `parts`.
    """

    began: int = 0
    added: int = 0
    entry: str | None = None
    dropped: int = 0
    lapses: int = 0
    former: tuple[int, ...] = ()
    parts: "dict[str, Position]" = {}

    @property
    def by_part(self) -> "dict[str, Position]":
        return {HEAD: self, **self.parts}

    def moved(self, places: "Mapping[str, Position]") -> "Position":
        parts = self.parts | {name: place for name, place in places.items() if name != HEAD}
        return msgspec.structs.replace(places.get(HEAD, self), parts=parts)


def position_in(connection: sa.Connection) -> Position:
    return msgspec.convert(get_state(connection, "journal") or [], Position)
