"""A plan as Lua gets it, in MessagePack. A field that has its default is left out, and so is nil in Lua.

Times are in milliseconds, and indexes count from 1. A field named `at` is the place of an argument in a request,
and `reading_at` that of an item in a reading. A TTL that Lua only passes on to Redis is text, which spares it
formatting a number.
"""

from collections.abc import Sequence

import msgspec


class Spec(msgspec.Struct, omit_defaults=True, kw_only=True):
    pass


class TotalSpec(Spec):
    """A sliding window that needs only a count and a sum. `edge` is the index of its first cursor (totals.lua)."""

    length: int
    edge: int
    delay: int = 0


class PieceSpec(Spec):
    """A sliding window that needs whole summaries. `edge` and `right_edge` name its caches (edges.lua)."""

    length: int
    edge: str
    delay: int = 0
    extremes: bool = False
    right_edge: str = ""


class QuerySpec(Spec):
    """Any other window. `history`, `block` and `markers` are indexes into the visit's histories."""

    history: int
    reading_at: int
    need: str
    window: str
    length: int
    delay: int = 0
    count: int = 0
    gap: int = 0
    block: int = 0
    markers: int = 0
    edge: str = ""
    at: int = 0
    past: bool = False
    """A tumbling window is an earlier period than the event's own."""
    millionths: int = 0


class HistorySpec(Spec):
    id: str
    kind: str
    keep: int
    ttl: int
    late: int | None = None
    began: int = 0
    by_id: bool = False
    """Events of one instant are ordered by id, since later facts may take one out and put it back."""
    whole_ids: bool = False
    revalued: bool = False
    """Later facts may change the value of an event that it holds."""
    witness: bool = False
    """It keeps whole ids although no later fact changes it, so that it can prove that an event has been counted."""
    marker: bool = False
    span: int = 0
    # These are for a sketch.
    length: int = 0
    slice: int = 0
    depth: int = 0
    error: float = 0
    # These are for a block of N.
    size: int = 0
    within: int = 0
    parent: int = 0
    # These say what the visit writes and reads.
    at: int = 0
    reading_at: int = 0
    head_reach: int = 0
    """How far back the windows reach that need more than totals. Straight code reads those only from the head."""
    totals: Sequence[TotalSpec] | None = None
    cursors: str = ""
    edge_count: int = 0
    pieces: Sequence[PieceSpec] | None = None
    edges: Sequence[str] | None = None


class VisitSpec(Spec):
    """A visit to an entity, with its queries before and after the write, or a look in a managed `list`."""

    at: int
    list: bool = False
    ttl: int = 0
    index_ttl: str = ""
    """It is the visit to the event's card, whose index keeps the decision for this long."""
    histories: Sequence[HistorySpec] | None = None
    before: Sequence[QuerySpec] | None = None
    after: Sequence[QuerySpec] | None = None


class PlanSpec(Spec):
    width: int
    reorder: int
    visits: Sequence[VisitSpec]
    straight: str = ""
    """The Lua that straight.py has compiled. Most calls leave it out, and name it only by its digest."""
    straight_digest: str = ""
    deadline: int = 0
    remember: int = 0
    retired: bool = False
    inexact_times: bool = False
    mends: bool = False
    """An event that is placed may have been counted already (place.lua)."""
    pending_ttl: str = ""
    """Without it, ids are neither checked nor recorded."""
    pending: str = ""
    """The key of the pending set."""
    any_reports: str = ""
    """The key that exists if any id has reports that wait for their payment."""
    reports: str = ""
    """How the key of an id's reports starts."""
