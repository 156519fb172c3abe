"""Values as histories store them: 8 bytes, and for a long one its text after them."""

import struct
from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_EVEN, Context, Decimal
from hashlib import blake2b

from velocheck_state.constants import LONG

Value = str | bool | int | Decimal | None

SCALE = 10_000
"""Numbers that are added up are stored as 64-bit counts of this fraction."""

EXACT = Context(prec=400, rounding=ROUND_HALF_EVEN, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])
_LARGEST = Decimal(2**63 - 1) / SCALE
_SMALLEST, _DECIMAL_SCALE = -_LARGEST, Decimal(SCALE)
_divide = Context(prec=38).divide
"""Division takes longer the more digits it may give. These hold the sum of 10^19 values."""
_INT64 = struct.Struct("<q").pack
# The first byte of a stored value. 0 to 7 is the length of a short string.
_INTEGER, _DECIMAL, _FALSE, _TRUE = 8, 9, 10, 11
_LONG_MARK = bytes([LONG]) + bytes(7)


def text_of(value: Value) -> str:
    """One spelling for all equal values: 1.50 and 1.5 are the same key."""
    if isinstance(value, Decimal):
        return format(EXACT.normalize(value), "f") if value else "0"
    return str(value)


def pack_number(value: int | Decimal) -> bytes:
    """Rounds half-even to 4 places. Raises OverflowError from about 9.2 * 10^14."""
    if not _SMALLEST <= value <= _LARGEST:
        raise OverflowError
    return _INT64(round(EXACT.multiply(value, _DECIMAL_SCALE)))


def unscale(scaled: int) -> Decimal:
    return _divide(scaled, _DECIMAL_SCALE)


def pack_digest(value: Value) -> bytes:
    return blake2b(text_of(value).encode(), digest_size=8).digest()


def pack_value(value: Value) -> bytes:
    if isinstance(value, str):
        text = value.encode()
        return bytes([len(text)]) + text.ljust(7, b"\0") if len(text) < 8 else _LONG_MARK + b"s" + text
    if isinstance(value, bool):
        return _INT64(_TRUE if value else _FALSE)
    if isinstance(value, int) and -(2**55) <= value < 2**55:
        return _INT64(value << 8 | _INTEGER)
    text_form = text_of(value)
    whole, _, fraction = text_form.partition(".")
    if len(text_form) < 16 and abs(digits := int(whole + fraction)) < 2**47:
        return _INT64(digits << 16 | len(fraction) << 8 | _DECIMAL)
    return _LONG_MARK + b"n" + text_form.encode()


def unpack_value(packed: bytes) -> Value:
    kind = packed[0]
    if kind < _INTEGER:
        return packed[1 : 1 + kind].decode()
    if kind == _INTEGER:
        return int.from_bytes(packed[1:], "little", signed=True)
    if kind == _DECIMAL:
        return EXACT.scaleb(int.from_bytes(packed[2:], "little", signed=True), -packed[1])
    if kind == LONG:
        text = packed[9:].decode()
        return text if packed[8:9] == b"s" else Decimal(text)
    return kind == _TRUE
