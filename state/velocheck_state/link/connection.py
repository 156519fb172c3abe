"""One pipelined connection: the hot path.

redis-py is not used here, because it takes a connection and a timer for each call, and sends a script again after a
lost reply.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any, cast

import hiredis

from velocheck_state.link.base import Argument, ReplyError, Script, Unavailable, fail
from velocheck_state.link.url import Address

MAX_OPEN_CALLS = 100_000
MAX_UNSENT_BYTES = 128 << 20

_STALL_TICKS = 4
_PASSING = ("BUSY ", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MISCONF", "NOREPLICAS", "OOM ", "READONLY", "ERR max num")
_UNKNOWN = ("NOSCRIPT", "ERR Function not found")

# The future, then a command and None, or else the arguments of a script and that script.
_Call = tuple[asyncio.Future[Any], tuple[Argument, ...], Script | None]


class Connection(asyncio.Protocol):
    """Matches replies to calls by order. Once lost it stays lost, and fails every call at once."""

    def __init__(self, address: Address, stall_s: float | None = None) -> None:
        self.address = address
        self.fault: str | None = "not connected yet"
        self._loop = asyncio.get_running_loop()
        self.lost = asyncio.Event()
        self._transport: asyncio.Transport | None = None
        self._reader = hiredis.Reader(replyError=ReplyError)
        self._open: deque[_Call] = deque()
        self._unsent: list[bytes] = []
        self._congested = False
        self._loads: dict[Script, asyncio.Future[Any]] = {}
        self._functions: dict[Script, str] = {}
        # After a flush of scripts: the calls turned away, and those made since. Both wait until no call is open.
        self._turned_away: list[_Call] = []
        self._held: list[_Call] = []
        self._stall_s = stall_s
        self._silent_ticks = 0
        self._watchdog: asyncio.TimerHandle | None = None

    @property
    def idle(self) -> bool:
        return not self._open

    def call(self, command: str, *args: Argument) -> asyncio.Future[Any]:
        return self._submit((command, *args), None)

    def run(self, script: Script, keys: Sequence[bytes], args: Sequence[Argument]) -> asyncio.Future[Any]:
        return self._submit((len(keys), *keys, *args), script)

    def flush(self) -> None:
        if self._unsent and self._transport is not None:
            data = b"".join(self._unsent)
            self._unsent.clear()
            if not self._transport.is_closing():
                self._transport.write(data)

    def abort(self, fault: str) -> None:
        """Give the connection up, failing every call that has no reply."""
        if self.lost.is_set():
            return
        self.fault = fault
        self.lost.set()
        if self._watchdog is not None:
            self._watchdog.cancel()
        if self._transport is not None:
            self._transport.abort()
        self._unsent.clear()
        for calls in (self._turned_away, self._open, self._held):
            for future, _, _ in calls:
                fail(future, self._unavailable(fault))
            calls.clear()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(high=MAX_UNSENT_BYTES)
        self.fault = None
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(f"the connection was lost ({exc})" if exc else "the server closed the connection")

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        reader, calls = self._reader, self._open
        reader.feed(data)
        try:
            while (reply := reader.gets()) is not False:
                if not calls:
                    self.abort(str(reply) if type(reply) is ReplyError else "the server spoke out of turn")
                    return
                call = calls.popleft()
                if type(reply) is ReplyError:
                    self._refused(call, reply)
                elif not call[0].done():
                    call[0].set_result(reply)
        except hiredis.ProtocolError:
            self.abort("the server does not speak the Redis protocol")
        if self._turned_away and not calls:
            self._resume()

    def _submit(self, command: tuple[Argument, ...], script: Script | None) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        if self.fault is not None:
            return fail(future, self._unavailable(self.fault))
        if self._congested or len(self._open) + len(self._held) >= MAX_OPEN_CALLS:
            return fail(future, self._unavailable("too many calls are waiting for it"))
        if self._turned_away:
            self._held.append((future, command, script))
        else:
            self._write((future, command, script))
        return future

    def _write(self, call: _Call) -> None:
        _, command, script = call
        if script is not None:
            name = self._functions.get(script)
            command = (("FCALL", name) if name else ("EVALSHA", script.sha)) + command
        packed = hiredis.pack_command(command)  # type: ignore[arg-type]  # Its stub allows one argument.
        if script is not None and script not in self._loads:
            self._load(script)
        if not self._unsent:
            self._loop.call_soon(self.flush)
        self._unsent.append(packed)
        self._open.append(call)

    def _load(self, script: Script) -> None:
        load = self._loads[script] = self._loop.create_future()
        load.add_done_callback(lambda load: load.exception())  # Should it fail, the call behind it finds out why.
        self._write((load, ("SCRIPT", "LOAD", script.source), None))
        if script.function:
            self._offer(script, *script.function)

    def _offer(self, script: Script, name: str, source: str) -> None:
        """Calls change to the function once one has worked. The load fails if it is there already, or is forbidden."""

        def adopt(trial: asyncio.Future[Any]) -> None:
            if not trial.exception():
                self._functions[script] = name

        load, trial = self._loop.create_future(), self._loop.create_future()
        load.cancel()
        trial.add_done_callback(adopt)
        self._write((load, ("FUNCTION", "LOAD", source), None))
        self._write((trial, ("FCALL", name, 0), None))

    def _refused(self, call: _Call, error: ReplyError) -> None:
        future, _, script = call
        message = str(error)
        if script is not None and message.startswith(_UNKNOWN):
            self._turned_away.append(call)
        elif message.startswith(_PASSING):
            fail(future, self._unavailable(message, message.split()[0]))
            if message.startswith("READONLY"):  # It was demoted; its name may lead to the new primary by now.
                self.abort("it has become a read-only replica")
        else:
            fail(future, error)

    def _resume(self) -> None:
        """Send again what a flush of scripts or functions turned away, then what was held back behind it."""
        turned_away, held = self._turned_away, self._held
        self._turned_away, self._held = [], []
        unloadable = {script for script, load in self._loads.items() if load.exception()}
        self._loads.clear()
        self._functions.clear()
        for future, command, script in turned_away:
            if script in unloadable:
                self._write((future, ("EVAL", script.source, *command), None))
            else:
                self._write((future, command, script))
        for call in held:
            self._write(call)

    def _watch(self) -> None:
        """Count ticks rather than seconds, so that a pause of this process is not blamed on the server."""
        if self._stall_s is None:
            return
        self._silent_ticks = self._silent_ticks + 1 if self._open else 0
        if self._silent_ticks > _STALL_TICKS:
            self.abort(f"no reply for {self._stall_s:g} s")
        else:
            self._watchdog = self._loop.call_later(self._stall_s / _STALL_TICKS, self._watch)

    def _unavailable(self, cause: str, code: str | None = None) -> Unavailable:
        return Unavailable(f"Redis at {self.address} is unavailable: {cause}", code)
