"""What a caller may send on any transport: the size limits, and how JSON is read."""

import codecs
from collections.abc import Callable
from typing import Any

import msgspec

from velocheck.answers import from_json
from velocheck.errors import Problem

MAX_BODY_BYTES = 64 * 1024
MAX_BATCH_ITEMS = 1000
MAX_BATCH_BYTES = 4 * 1024 * 1024


def too_large(what: str, limit: int) -> Problem:
    return Problem(413, f"{what} is larger than the limit of {limit // 1024:,} KiB")


def parse(data: bytes, decode: Callable[[bytes], Any] = from_json) -> Any:
    try:
        return decode(data.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise Problem(400, "the JSON is nested too deeply") from None
    except UnicodeDecodeError:
        raise Problem(400, "the body is not UTF-8") from None
    except ArithmeticError:
        raise Problem(422, "a number in the JSON is out of range") from None
    except msgspec.ValidationError as error:
        raise Problem(422, str(error)) from None
    except msgspec.DecodeError as error:
        raise Problem(400, f"the body is not JSON: {error}" if data else "the body is empty: send JSON") from None


def parse_object(data: bytes) -> dict[str, Any]:
    body = parse(data)
    if not isinstance(body, dict):
        raise Problem(422, 'expected a JSON object, such as {"id": ...}')
    return body
