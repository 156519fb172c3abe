"""What a caller may send on any transport: the size limits, and how JSON is read."""

import codecs
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec

from velocheck.answers import from_json
from velocheck.errors import Problem

MAX_BODY_BYTES = 64 * 1024
MAX_BATCH_ITEMS = 1000
MAX_BATCH_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 1000
"""Python 3.11 cannot parse JSON that is nested deeper. Later ones can, and refuse it too."""
MAX_PARSED_VALUES = 256
"""A body with more values than this waits as bytes. Parsed, 64 KiB of tiny values would take 2.6 MB."""
PARSED_BYTES_PER_BYTE = 40

Body = Mapping[str, Any]


def too_large(what: str, limit: int) -> Problem:
    return Problem(413, f"{what} is larger than the limit of {limit // 1024:,} KiB")


def too_deep() -> Problem:
    return Problem(400, "the JSON is nested too deeply")


def parse(data: bytes, decode: Callable[[bytes], Any] = from_json) -> Any:
    try:
        return decode(data.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise too_deep() from None
    except UnicodeDecodeError:
        raise Problem(400, "the body is not UTF-8") from None
    except ArithmeticError:
        raise Problem(422, "a number in the JSON is out of range") from None
    except msgspec.ValidationError as error:
        raise Problem(422, str(error)) from None
    except msgspec.DecodeError as error:
        raise Problem(400, f"the body is not JSON: {error}" if data else "the body is empty: send JSON") from None


def parse_object(data: bytes) -> Body:
    """The JSON object, with fractions as `Decimal`. Raises a 400 or 422 `Problem`."""
    # Each value takes two bytes at least, so a usual body is too short to be worth counting.
    bulky = len(data) > 2 * MAX_PARSED_VALUES and sum(map(data.count, (b",", b"[", b"{"))) > MAX_PARSED_VALUES
    body = _parse_again(parse, data) if bulky else parse(data)
    if not isinstance(body, dict):
        del body  # The traceback would keep it alive.
        raise Problem(422, 'expected a JSON object, such as {"id": ...}')
    if bulky and data.count(b"[") + data.count(b"{") > MAX_DEPTH and _is_too_deep(body):
        del body
        raise too_deep()
    return BulkyBody(parse, data) if bulky else body


def _is_too_deep(body: Body) -> bool:
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        members = chain.from_iterable(each.values() if type(each) is dict else each for each in level)
        if not (level := [each for each in members if each and type(each) in (dict, list)]):
            return False
    return True


def parsed_bytes(size: int) -> int:
    """The most memory that a body of this size takes while it waits. Python may keep a character in four bytes."""
    return min(PARSED_BYTES_PER_BYTE * size, 256 * MAX_PARSED_VALUES + 4 * size)


class BulkyBody(Body):
    """A body that keeps only its bytes, and is parsed again when it is read. `path` leads to an object within it."""

    def __init__(self, decode: Callable[[bytes], Any], data: bytes, path: tuple[str, ...] = ()) -> None:
        self._decode, self._data, self._path = decode, data, path

    def __getitem__(self, name: str) -> Any:
        value = self._members()[name]
        return BulkyBody(self._decode, self._data, (*self._path, name)) if isinstance(value, dict) else value

    @property
    def is_flat(self) -> bool:
        return getattr(self._members(), "is_flat", False)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members())

    def __len__(self) -> int:
        return len(self._members())

    def _members(self) -> Body:
        members: Body = _parse_again(self._decode, self._data)
        for name in self._path:
            members = members[name]
        return members


@lru_cache(maxsize=1)
def _parse_again(decode: Callable[[bytes], Any], data: bytes) -> Any:
    """A body's fields are read one after another, so it is enough to remember the last body."""
    return decode(data)
