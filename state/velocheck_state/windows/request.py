"""The arguments of a call, which lua/lib/request.lua reads. No other module knows their places.

A call starts with a plan and the retired histories. A request follows for each event: the key of its record, its claim,
a stamp with its time, its id and its time of receipt, and then each key and value that the plan's visits need.
"""

import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, Protocol

import msgpack
import msgspec

from velocheck_state.constants import CLAIM_AT, ID_CHARS, RECORD_AT, REMOVE, RENEW, SEEK_AT, STAMP_AT
from velocheck_state.values import Value
from velocheck_state.windows.source import Source
from velocheck_state.windows.specs import PlanSpec

_stamp = struct.Struct("<q8sq?B").pack
_bounds = struct.Struct("<qq")
ZERO = "zero"
"""The part that is the number 0, and so needs no input."""


class Request(list[bytes]):
    """One event's arguments. A key or a value that is b"" is missing, and its visit or its write is left out."""

    __slots__ = ("overflowed",)

    overflowed: bool
    """Whether a number was left out for being too large."""

    @property
    def record_key(self) -> bytes:
        return self[RECORD_AT - 1]

    @property
    def claim(self) -> bytes:
        return self[CLAIM_AT - 1]

    @property
    def is_sought(self) -> bool:
        """Whether the histories are searched for the event before it is counted."""
        return self[STAMP_AT - 1][SEEK_AT - 1] > 0

    def stop_seeking(self) -> None:
        self[STAMP_AT - 1] = self[STAMP_AT - 1][: SEEK_AT - 1] + b"\0"

    def entry_in(self, list_at: int) -> bytes:
        """The entry that is looked for in the managed list whose key is at `list_at`."""
        return self[list_at + 1]

    def name_visits(self, record_key: bytes, arrived_us: int) -> None:
        """For an event that is placed, and whose visits on a cluster may have left their markers."""
        self[RECORD_AT - 1] = use_of_id(record_key, arrived_us)

    def leave(self, value_at: int) -> None:
        self[value_at] = b""

    def take_out(self, value_at: int) -> None:
        self[value_at] = REMOVE

    def renew(self, value_at: int) -> None:
        self[value_at] = RENEW

    def keys(self, keys_at: Sequence[int]) -> Iterable[bytes]:
        """Each key that the event visits, once."""
        return dict.fromkeys([self[at] for at in keys_at if self[at]])

    def by_key(self, keys_at: Sequence[int]) -> Iterator[tuple[bytes, "Request"]]:
        """Each key that the event visits, with a request for that key alone. No visit needs the claim."""
        for key in self.keys(keys_at):
            alone = Request(self)
            alone[CLAIM_AT - 1] = b""
            for at in keys_at:
                if alone[at] != key:
                    alone[at] = b""
            yield key, alone


def use_of_id(record_key: bytes, arrived_us: int) -> bytes:
    """The time of arrival tells apart two uses of one id."""
    return b"%b:%d" % (record_key[-ID_CHARS:], arrived_us)


def preamble(plan: PlanSpec, retired: Sequence[str]) -> list[bytes]:
    return [msgspec.msgpack.encode(plan), msgspec.msgpack.encode(retired)]


def call_arguments(preamble: Sequence[bytes], requests: Iterable[Request]) -> list[bytes]:
    return [*preamble, *chain.from_iterable(requests)]


def picker(key_at: int, values_at: Sequence[int]) -> Callable[[Request], tuple[bytes, ...]]:
    """Gives the part of a request that lua/load.lua needs for one visit: the key, the stamp and the values."""
    return itemgetter(key_at, STAMP_AT - 1, *values_at)


def load_arguments(preamble: Sequence[bytes], visit: int, parts: Iterable[Sequence[bytes]]) -> list[bytes]:
    """One argument holds all the parts. Lua's MessagePack reads bytes only as text."""
    return [*preamble, b"%d" % visit, msgpack.packb(list(chain.from_iterable(parts)), use_bin_type=False)]


def in_lua(at: int | None) -> int:
    """The place of an argument as a spec gives it. A spec leaves out 0."""
    return 0 if at is None else at + 1


def pack_bounds(first_ms: int, last_ms: int) -> bytes:
    return _bounds.pack(first_ms, last_ms)


def first_of_bounds(bounds: bytes) -> int:
    return int(_bounds.unpack(bounds)[0])


class Builder(Protocol):
    def __call__(
        self,
        digest: bytes,
        values: Sequence[Value],
        received_us: int = 0,
        tried: bool = False,
        record_key: bytes = b"",
        claim: bytes = b"",
        seek: int = 0,
    ) -> Request:
        """`values` are those of `inputs`. An event that has been `tried` may have been written, or part of it."""


class Layout:
    """Collects what a plan needs, then compiles its builder. A part that several places need is built once."""

    def __init__(self) -> None:
        self.inputs: list[str] = ["timestamp"]
        self.source = Source()
        self._parts: dict[Hashable, str] = {}
        self._builders: dict[str, tuple[Callable[[Any], bytes], int | None]] = {}
        self._arguments = ["record_key", "claim", "stamp(values[0], digest, received_us, tried, seek)"]

    @property
    def width(self) -> int:
        return len(self._arguments)

    def slot(self, text: str) -> int:
        """Where the value of an expression is among an event's inputs."""
        if text not in self.inputs:
            self.inputs.append(text)
        return self.inputs.index(text)

    def part(self, identity: Hashable, build: Callable[[Any], bytes], text: str | None) -> str:
        """A part built from the value of `text`, and b"" if that is missing. With no `text`, from all the inputs."""
        if identity not in self._parts:
            name = self._parts[identity] = f"part_{len(self._parts) + 1}"
            self._builders[name] = (build, None if text is None else self.slot(text))
        return self._parts[identity]

    def add(self, part: str, where: str | None = None) -> int:
        """Appends an argument, which is b"" unless `where` is true, and gives its place."""
        self._arguments.append(part if where is None else f'{part} if values[{self.slot(where)}] is True else b""')
        return self.width - 1

    def compile(self) -> Builder:
        python = self.source
        with python.block(
            'def request(digest, values, received_us=0, tried=False, record_key=b"", claim=b"", seek=0):'
        ):
            python.add("overflowed = False")
            for name, (_, slot) in self._builders.items():
                if slot is None:
                    python.add(f"{name} = build_{name}(values)")
                    continue
                with python.block("try:"):
                    python.add(f'{name} = b"" if values[{slot}] is None else build_{name}(values[{slot}])')
                with python.block("except OverflowError:"):
                    python.add(f'{name} = b""', "overflowed = True")
            with python.block("built = Request((", "))"):
                python.add(*(f"{argument}," for argument in self._arguments))
            python.add("built.overflowed = overflowed", "return built")
        builders = {f"build_{name}": build for name, (build, _) in self._builders.items()}
        return python.function("request", {**builders, "Request": Request, "stamp": _stamp, ZERO: bytes(8)})
