"""Tells whether Redis and the archive belong together, and whether either has gone back in time.

The archive notes how many of the journal's items it has, and Redis then notes the same as it trims them. So an archive
that has fewer than Redis says is an older copy. A journal that never had the archive's last item is one too, and it
then gets a new name, so that no later copy can be taken for it. The journal's head is compared here, and a
cluster's other parts in `aligning.py`.
"""

import logging
import secrets
from time import monotonic
from typing import NamedTuple

from velocheck.archive import gaps, index
from velocheck.archive.database import Database
from velocheck.archive.location import ArchiveError
from velocheck.archive.statements import get_state, set_state
from velocheck.follower.aligning import align
from velocheck.follower.intake import ask_for_intake
from velocheck.follower.position import Position, position_in
from velocheck.rebuild.job import Job, job_fields, job_in
from velocheck.threads import in_thread
from velocheck_state import HEAD, JournalState, State

_BEAT_S = 2.0
_WATCH_S = 5.0
"""How long a follower watches for another's beat before it takes the archive over for its own Redis."""
_FORMER_KEPT = 100

log = logging.getLogger(__name__)


class Stranger(ArchiveError):
    """One of the stores belongs with another."""


class _Archived(NamedTuple):
    identity: str
    position: Position
    seq: int
    is_empty: bool
    beat: str | None
    beacons: dict[str, int]


class Pairing:
    def __init__(self, database: Database, state: State) -> None:
        self._database = database
        self._state = state
        self._has_been_in_step = False
        self._beat_at = 0.0
        self._watched: tuple[object, float] | None = None
        self._is_unused = False

    async def check(self, journal: JournalState) -> Position | None:
        """Where to copy from, or None if something has to settle first. `journal` must have been read just now."""
        archived = await in_thread(self._read)
        position = archived.position
        if journal.archive and journal.archive != archived.identity and journal.location != self._location:
            raise Stranger(
                f"the namespace {self._state.keys.namespace!r} has another archive, at {journal.location}. Give every "
                f"server that one, or change to {self._database.name} for good with `velocheck adopt`"
            )
        if (
            journal.archive == archived.identity
            and journal.head.began == position.began
            and await self._agree(journal, archived)
        ):
            self._has_been_in_step = True
            self._watched = None
            return await self._align(journal, archived)
        is_unchanged = _essence(await self._state.journal.state()) == _essence(journal)
        if is_unchanged and self._may_take_over(archived):
            await self._pair(journal, archived)
        return None

    async def open(self) -> None:
        """A namespace that nobody has used has nothing for a new archive to take in."""
        self._is_unused = not await self._state.format.open()

    async def adopt(self) -> str | None:
        """Makes this the namespace's archive, and gives where the one before it is."""
        await self.open()
        journal = await self._state.journal.attend(has_archive=True)
        archived = await in_thread(self._read)
        if journal.archive == archived.identity:
            return None
        began = max(journal.head.began, journal.now_us) + 1  # An archive that it had before must not know this journal.
        await self._state.journal.update({}, {"archive": archived.identity, "location": self._location, "began": began})
        return journal.location

    async def beat(self) -> None:
        """Shows that a Redis feeds this archive, so that a stray server with another does not take it over."""
        if self._has_been_in_step and monotonic() >= self._beat_at:
            self._beat_at = monotonic() + _BEAT_S
            await in_thread(self._set, "beat", secrets.token_hex(4))

    async def leave(self) -> None:
        if self._has_been_in_step:
            await in_thread(self._set, "beat", None)

    @property
    def _location(self) -> str:
        """The embedded store's archive moves with its folder."""
        file = self._database.file
        is_embedded = file and file.name.startswith("archive-") and file.with_name("owner.lock").exists()
        return "the data folder" if is_embedded else self._database.location

    async def _agree(self, journal: JournalState, archived: _Archived) -> bool:
        position = archived.position
        if journal.location != self._location:
            await self._state.journal.update({"archive": archived.identity}, {"location": self._location})
        if position.added <= journal.head.copied:
            return position.added == journal.head.copied
        return await self._state.journal.acknowledge(HEAD, position.began, position.entry, position.added, archived.seq)

    async def _align(self, journal: JournalState, archived: _Archived) -> Position | None:
        position = archived.position
        found = await align(self._state.journal, journal, position, archived.seq)
        if not (found and found.places):
            return position if found else None
        following = position.moved(found.places)
        if not await in_thread(self._move_parts, position, following, found.is_behind):
            return None
        if found.is_behind:
            self._report(journal, archived, None)
        return following

    def _may_take_over(self, archived: _Archived) -> bool:
        if self._has_been_in_step or archived.beat is None:
            return True
        signs = (archived.beat, archived.position)
        first_signs, since = self._watched = self._watched or (signs, monotonic())
        if monotonic() - since < _WATCH_S:
            return False
        self._watched = None
        if signs != first_signs:
            raise Stranger(
                f"the archive {self._database.name} is in use by a server with another Redis. Give this one the same "
                "--redis or an archive of its own, or stop the other first"
            )
        return True

    async def _pair(self, journal: JournalState, archived: _Archived) -> None:
        """The archive is changed first. Whoever finds only that done concludes the same, and does the rest."""
        position = archived.position
        is_known = journal.head.began == position.began
        job = None
        if journal.head.began in position.former or (is_known and self._lacks_copied_items(journal, position)):
            job = Job(after=journal.head.seq, lost_through=archived.seq, is_rollback=True)
        elif not journal.archive and not archived.is_empty and not (is_known and position.entry):
            job = Job(after=0, lost_through=archived.seq, is_rollback=False)
        if is_known and not journal.archive and position.entry and not job:
            following = position
        else:
            following = _following(
                position, journal, await self._trimmed(journal), is_renamed=bool(job and job.is_rollback)
            )
        # A Redis that is met for the first time may have been used without the archive.
        is_first_met = not (journal.archive or self._is_unused or self._has_been_in_step)
        needs_intake = is_first_met or (bool(journal.archive) and not job)
        is_urgent = not job and following is not position
        if not await in_thread(self._move, position, following, needs_intake, is_urgent):
            return
        fields: dict[str, str | int] = {"archive": archived.identity, "location": self._location}
        fields |= {
            "began": following.began,
            "copied": following.added,
            "seq": journal.head.seq if job else archived.seq,
        }
        if job:
            job.primaries = [self._state.keys.journal.decode()] if archived.beacons else []
            fields |= job_fields(job.joined(job_in(journal)), journal.now_us // 1000)
        if await self._state.journal.update({"began": journal.head.began, "archive": journal.archive}, fields):
            self._is_unused = False
            self._report(journal, archived, job)

    @staticmethod
    def _lacks_copied_items(journal: JournalState, position: Position) -> bool:
        """Storage format 2 does not say what has been copied."""
        return position.added > (journal.head.copied if journal.archive else journal.head.count)

    async def _trimmed(self, journal: JournalState) -> int:
        """How many items the journal has had before those that it holds."""
        if journal.archive:
            return journal.head.copied
        first = await self._state.journal.read(HEAD, None, 1)
        return first[0].follows if first else journal.head.count

    def _report(self, journal: JournalState, archived: _Archived, job: Job | None) -> None:
        name = self._database.name
        if job:
            what = "gone back in time" if job.is_rollback else "lost its data"
            log.error("Redis has %s. It is being rebuilt from the archive %s", what, name)
        elif journal.archive == archived.identity:
            log.warning("The archive %s is behind Redis, as after a restore. It takes in what Redis remembers", name)
        elif journal.archive:
            log.error("The archive %s is not the one that was there. It takes in what Redis remembers", name)

    async def check_primaries(self) -> None:
        """Follows each batch, so that a cluster's primaries know as nearly as can be what the archive has."""
        if not self._state.link.sharded:
            return
        journal = await self._state.journal.state()
        archived = await in_thread(self._read)
        known = archived.beacons
        found = await self._state.beacons.advance(known, archived.seq)
        if lost := {name: seq for name, seq in found.items() if seq < known.get(name, 0)}:
            job = Job(min(lost.values()), archived.seq, is_rollback=any(lost.values()), primaries=sorted(lost))
            fields = job_fields(job.joined(job_in(journal)), journal.now_us // 1000)
            if not await self._state.journal.update({"rebuild": journal.rebuild}, fields):
                return
            log.error(
                "%d of Redis's primaries lost data or failed over. It is being rebuilt from the archive", len(lost)
            )
        if known | found != known:
            await in_thread(self._set, "beacons", known | found)

    def _read(self) -> _Archived:
        with self._database.reading() as connection:
            identity = get_state(connection, "identity")
            if identity:
                first, last = index.extent(connection)
                beacons = get_state(connection, "beacons") or {}
                # `seq` is read before the position, so Redis is never told of entries that it has no items for.
                seq = get_state(connection, "seq") or 0
                return _Archived(
                    identity, position_in(connection), seq, last < first, get_state(connection, "beat"), beacons
                )
        with self._database.writing() as connection:
            set_state(connection, "identity", get_state(connection, "identity") or secrets.token_hex(16))
        return self._read()

    def _move(self, position: Position, following: Position, needs_intake: bool, is_urgent: bool) -> bool:
        with self._database.writing() as connection:
            if position_in(connection) != position:
                return False
            set_state(connection, "journal", following)
            if self._is_unused and not get_state(connection, "seq"):
                gaps.note_start(connection)
            else:
                gaps.note_gap(connection)
            if needs_intake:
                ask_for_intake(connection, is_urgent)
        return True

    def _move_parts(self, position: Position, following: Position, is_behind: bool) -> bool:
        with self._database.writing() as connection:
            if position_in(connection) != position:
                return False
            set_state(connection, "journal", following)
            if any(following.parts[name] != place for name, place in position.parts.items()):
                gaps.note_gap(connection)
            if is_behind:
                ask_for_intake(connection, is_urgent=True)
        return True

    def _set(self, name: str, value: object) -> None:
        with self._database.writing() as connection:
            set_state(connection, name, value)


def _essence(journal: JournalState) -> tuple[object, ...]:
    return journal.head.began, journal.archive, journal.head.copied


def _following(position: Position, journal: JournalState, trimmed: int, is_renamed: bool) -> Position:
    """The archive's position once it follows this journal from its first item."""
    began = journal.head.began
    if is_renamed:
        is_half_done = position.entry is None and position.former[-1:] == (journal.head.began,)
        began = position.began if is_half_done else max(position.began, journal.head.began) + 1
    former = [each for each in (*position.former, position.began) if each not in (0, began, journal.head.began)]
    former += [journal.head.began] if is_renamed else []
    return Position(
        began, trimmed, None, journal.head.dropped, journal.head.lapses, tuple(former[-_FORMER_KEPT:]), position.parts
    )
