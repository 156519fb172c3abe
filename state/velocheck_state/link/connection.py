"""One pipelined connection: the hot path.

redis-py opens the socket and logs in. This class then takes the socket over, because it is faster at carrying calls:
the `transports` benchmark sets the two side by side.
"""

import asyncio
import re
from collections import deque
from collections.abc import Sequence
from typing import Any, Self, cast

import hiredis

from velocheck_state.link.base import PASSING_ERRORS, Argument, ReplyError, Script, Unavailable, fail
from velocheck_state.link.budget import Budget, pack, size_of
from velocheck_state.link.handshake import Server
from velocheck_state.link.kvrocks import Transactions
from velocheck_state.link.url import Address

OFFER_AGAIN_S = 60.0
"""How long after a function was refused it is offered again, since Redis may have room or allow it by then."""

_STALL_TICKS = 4
# These errors mean that a script did not run, and may yet if it is loaded again or is not called as a function.
_NOT_LOADED = re.compile("NOSCRIPT|ERR Function not found|ERR No such function|NOPERM .* to run the 'fcall' command")

# The future; a command and None, or else a script's arguments and that script; and the bytes charged to the budget.
_Call = tuple[asyncio.Future[Any], tuple[Argument, ...], Script | None, int]


class Connection(asyncio.Protocol):
    """Matches replies to calls by order. Once lost it stays lost, and fails every call at once."""

    def __init__(self, address: Address, budget: Budget, stall_s: float | None) -> None:
        self.address = address
        self.fault: str | None = "not connected yet"
        self._fault_code: str | None = None
        self._loop = asyncio.get_running_loop()
        self.lost = asyncio.Event()
        self._transport: asyncio.Transport | None = None
        self._reader = hiredis.Reader(replyError=ReplyError)
        self._transactions: Transactions | None = None
        self._open: deque[_Call] = deque()
        self._unsent: list[bytes] = []
        self._budget, self._waiting_bytes = budget, 0
        self._loads: dict[Script, asyncio.Future[Any]] = {}
        self._functions: dict[Script, str] = {}
        self._next_offer: asyncio.TimerHandle | None = None
        # After a flush of scripts: the calls turned away, and those made since. Both wait until no call is open.
        self._turned_away: list[_Call] = []
        self._held: list[_Call] = []
        self._stall_s = stall_s
        self._silent_ticks = 0
        self._watchdog: asyncio.TimerHandle | None = None

    @property
    def idle(self) -> bool:
        return not self._open

    def take_over(self, server: Server) -> Self:
        """Use the socket of a redis-py connection that awaits no reply."""
        opened = server.connection
        if server.is_kvrocks:
            self._transactions = Transactions(self._reader)
        # redis-py has no public way to part with its stream. It is kept here, as it closes the socket when collected.
        self._stream, opened._writer = opened._writer, None
        assert self._stream is not None
        assert opened._reader is not None
        self._transport = cast(asyncio.Transport, self._stream.transport)
        self.fault = None
        if self._transport.is_closing() or opened._reader.at_eof():
            self._loop.call_soon(self.connection_lost, None)
        else:
            self._transport.set_protocol(self)
            self._watch()
        return self

    def call(self, command: str, *args: Argument) -> asyncio.Future[Any]:
        return self._submit((command, *args), None)

    def run(self, script: Script, keys: Sequence[bytes], args: Sequence[Argument]) -> asyncio.Future[Any]:
        if self._transactions:
            script = script.for_kvrocks or script
        return self._submit((len(keys), *keys, *args), script)

    def flush(self) -> None:
        if self._unsent and self._transport is not None:
            data = b"".join(self._unsent)
            self._unsent.clear()
            if not self._transport.is_closing():
                self._transport.write(data)

    def abort(self, fault: str, code: str | None = None) -> None:
        """Give the connection up, failing every call that has no reply."""
        if self.lost.is_set():
            return
        self.fault, self._fault_code = fault, code
        self.lost.set()
        for timer in filter(None, (self._watchdog, self._next_offer)):
            timer.cancel()
        if self._transport is not None:
            self._transport.abort()
        self._unsent.clear()
        for calls in (self._turned_away, self._open, self._held):
            for future, *_ in calls:
                fail(future, self._unavailable(fault, code))
            calls.clear()
        self._charge(-self._waiting_bytes)

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(f"the connection was lost ({exc})" if exc else "the server closed the connection")

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        reader, calls = self._transactions or self._reader, self._open
        reader.feed(data)
        try:
            while (reply := reader.gets()) is not False:
                if not calls:
                    self.abort(str(reply) if type(reply) is ReplyError else "the server spoke out of turn")
                    return
                call = calls.popleft()
                self._charge(-call[3])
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
            return fail(future, self._unavailable(self.fault, self._fault_code))
        if not self._budget.admits(self._waiting_bytes):
            return fail(future, self._unavailable("too many calls are waiting for it"))
        if self._turned_away:
            size = size_of(pack(command), len(command))
            self._held.append((future, command, script, size))
            self._charge(size)
        else:
            self._write(future, command, script)
        return future

    def _write(self, future: asyncio.Future[Any], command: tuple[Argument, ...], script: Script | None = None) -> None:
        if script is None:
            packed = pack(command)
        else:
            name = self._functions.get(script)
            packed = pack((("FCALL", name) if name else ("EVALSHA", script.sha)) + command)
            if script not in self._loads:
                self._load(script)
        if self._transactions:
            packed = self._transactions.frame("EVALSHA" if script else command[0], packed)
        if not self._unsent:
            self._loop.call_soon(self.flush)
        self._unsent.append(packed)
        size = size_of(packed, len(command))
        self._open.append((future, command, script, size))
        self._charge(size)

    def _charge(self, size: int) -> None:
        self._waiting_bytes += size
        self._budget.used += size

    def _load(self, script: Script) -> None:
        load = self._loads[script] = self._loop.create_future()
        load.add_done_callback(lambda load: load.exception())  # Should it fail, the call behind it finds out why.
        self._write(load, ("SCRIPT", "LOAD", script.source))
        if script.function:
            self._offer(script, *script.function)

    def _offer(self, script: Script, name: str, source: str) -> None:
        """Calls change to the function once one has worked. The load fails if it is there already, or is forbidden."""

        def adopt(trial: asyncio.Future[Any]) -> None:
            if not trial.exception():
                self._functions[script] = name
            elif self.fault is None and self._next_offer is None:
                self._next_offer = self._loop.call_later(OFFER_AGAIN_S, self._forget_refused_offers)

        load, trial = self._loop.create_future(), self._loop.create_future()
        load.cancel()
        trial.add_done_callback(adopt)
        self._write(load, ("FUNCTION", "LOAD", source))
        self._write(trial, ("FCALL", name, 0))

    def _forget_refused_offers(self) -> None:
        self._next_offer = None
        self._loads = {script: load for script, load in self._loads.items() if script in self._functions}

    def _refused(self, call: _Call, error: ReplyError) -> None:
        future, _, script, size = call
        message = str(error)
        if script is not None and _NOT_LOADED.match(message):
            self._turned_away.append(call)
            self._charge(size)
        elif message.startswith(PASSING_ERRORS):
            code = message.split()[0]
            fail(future, self._unavailable(message, code))
            if code == "READONLY":  # It was demoted; its name may lead to the new primary by now.
                self.abort("it has become a read-only replica", code)
        else:
            fail(future, error)

    def _resume(self) -> None:
        """Send again what a flush of scripts or functions turned away, then what was held back behind it."""
        turned_away, held = self._turned_away, self._held
        self._turned_away, self._held = [], []
        self._charge(-self._waiting_bytes)
        unloadable = {script for script, load in self._loads.items() if load.exception()}
        self._loads.clear()
        self._functions.clear()
        for future, command, script, _ in turned_away:
            if script in unloadable:
                self._write(future, ("EVAL", script.source, *command))
            else:
                self._write(future, command, script)
        for future, command, script, _ in held:
            self._write(future, command, script)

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
