"""Until when Redis may have counted events that the archive lacks, or lacked some that it has.

Only the answers that came a whole window later are sure to agree with a replay of the archive.
"""

import sqlalchemy as sa

from velocheck.archive.statements import get_state, set_state
from velocheck.times import now_ms

_NAME = "last gap"


def note_start(connection: sa.Connection) -> None:
    """Both stores are empty, so there has been no gap."""
    set_state(connection, _NAME, get_state(connection, _NAME) or 0)


def note_gap(connection: sa.Connection) -> None:
    set_state(connection, _NAME, max(now_ms(), get_state(connection, _NAME) or 0))


def last_gap_ms(connection: sa.Connection) -> int:
    """It is 0 if there has been none. An archive that does not say may have one now."""
    stored: int | None = get_state(connection, _NAME)
    return now_ms() if stored is None else stored
