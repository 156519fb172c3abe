"""What the engine asks of the windows, whether they are on one node (node.py) or on a cluster (cluster.py)."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from velocheck_state import scripts
from velocheck_state.decisions.journal import Journal
from velocheck_state.decisions.records import Record, Records
from velocheck_state.fences import Fences
from velocheck_state.keys import Keys, fence_of, with_guard
from velocheck_state.link import Link, ReplyError, Unavailable
from velocheck_state.windows.model import History
from velocheck_state.windows.plan import Plan, Timing
from velocheck_state.windows.reply import Search, join_readings, searches_of
from velocheck_state.windows.request import Request, call_arguments

FENCE_MS = 120_000
"""How long a fence stands. It has to outlast only the calls that were on their way when it was put up."""


class PartlyUnavailable(Unavailable):
    """This event cannot be counted now, though others may be."""


class Final(msgspec.Struct, gc=False):
    """A pending record, its final form, whether that waits for review, and if it is erased."""

    record: Record
    stored: bytes
    review: bool
    is_erased: bool
    request: Request


class Forgotten(NamedTuple):
    histories: int
    until_us: int


class Store(ABC):
    """An event is counted, which leaves a pending record, and is then finished. Anyone may finish a pending record.

    A store that `rehearses` gives the same records and readings, and leaves nothing. It is sent one event at a time.
    """

    batch_size: int
    """How many events one call should count."""
    keeps_order: bool
    """Whether events are counted in the order sent. If not, one that depends on another must wait for it."""
    clock_skew_us: int
    """How far an event's order in a history may be from its record's time of arrival."""

    def __init__(self, link: Link, keys: Keys, journal: Journal, rehearses: bool = False) -> None:
        self._rehearses = rehearses
        self._scripts = scripts.REHEARSING if rehearses else scripts.COUNTING
        self._link = link
        self._keys = keys
        self._journal = journal
        self.fences = Fences(link, keys)
        self._records = Records(link, keys)

    def as_outage(self, error: Unavailable | ReplyError) -> Unavailable:
        """What the failure of a call for one event says of the others."""
        if isinstance(error, ReplyError):
            return PartlyUnavailable(str(error), str(error).partition(" ")[0])
        return error

    @abstractmethod
    def count(self, plan: Plan, requests: Sequence[Request]) -> asyncio.Future[Any]:
        """Claims each event's id, writes it and reads its windows. `records` explains the result.

        An event that `is_sought`, and that a history seems to hold, is left alone. Its record then `is_sighted`.
        """

    @abstractmethod
    def records(self, requests: Sequence[Request], counted: Any) -> Sequence[Record | Unavailable]:
        """The record of each event's id, which is an earlier one if the id was known."""

    @abstractmethod
    async def readings(self, plan: Plan, request: Request, record: Record) -> Sequence[Any]:
        """What the event of a pending record read, once it is counted wherever it was not yet.

        They are empty if the record has to be read again: it has been finished meanwhile, or was seen too long ago.
        """

    @abstractmethod
    def finish(self, plan: Plan, finals: Sequence[Final], log_from_ms: int | None) -> asyncio.Future[list[int]]:
        """Gives 1 for each record that was still pending, and is now final. Calls made after this one see that.

        The call that makes a record final also journals it, and queues it for review. With `log_from_ms` it logs it
        too, and trims the log to that time.
        """

    @abstractmethod
    async def place(self, plan: Plan, requests: Sequence[Request]) -> list[int]:
        """Puts events into histories or takes them out, in order. Gives how many histories each changed."""

    async def read(self, plan: Plan, request: Request) -> Sequence[Any]:
        """The readings of a request that has no value to write. Nothing is stored."""
        calls = [
            self._link.run(scripts.READ, with_guard(key), call_arguments(plan.preamble, [alone]))
            for key, alone in request.by_key(plan.keys_at)
        ]
        replies = await asyncio.gather(*calls)
        return join_readings(max((reply[0] for reply in replies), default=0), replies, len(plan.keys_at))

    async def locate(self, plan: Plan, request: Request) -> dict[History, Search]:
        """Looks for the event's id, where its request seeks it, in each history that the plan would write."""
        calls = [
            self._link.run(self._scripts.locate, with_guard(key), call_arguments(plan.preamble, [alone]))
            for key, alone in request.by_key(plan.entities_at)
        ]
        visits = [visit for visit in plan.visits if request[visit.key_at]]
        return {
            history: search
            for visit, reply in zip(visits, await asyncio.gather(*calls), strict=True)
            for history, search in zip(visit.histories, searches_of(reply), strict=True)
        }

    async def erase(self, entity: bytes) -> Forgotten:
        """Forgets an entity's histories, and puts up a fence against all that has been received until now."""
        histories = await self._link.run(scripts.ERASE, with_guard(entity), [FENCE_MS])
        await self.fences.note(fence_of(entity))
        return Forgotten(len(histories), int(await self._link.call("GET", fence_of(entity))))

    async def fence(self, entity: bytes, until_us: int) -> None:
        """For a while, nothing that was received until this time is written to the entity."""
        await self._link.run(scripts.RAISE, [fence_of(entity)], [until_us, FENCE_MS])
        await self.fences.note(fence_of(entity))

    async def move_fence(self, entity: bytes, until_us: int) -> None:
        """As `fence`, for one that may stand at a later time."""
        await self._link.call("SET", fence_of(entity), until_us, "PX", FENCE_MS)
        await self.fences.note(fence_of(entity))

    def _journals(self, timing: Timing) -> bool:
        return timing.has_archive or self._journal.is_wanted
