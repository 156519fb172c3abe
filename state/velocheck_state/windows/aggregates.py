"""The arithmetic that finishes an aggregate of numbers, with integers of any size.

For a window's events a script gives a *piece*: the loose values at its edges, followed by a summary
(lua/lib/summary.lua) of the rest. An empty piece stands for no events.
"""

import math
import struct
from array import array
from collections.abc import Callable
from decimal import ROUND_HALF_EVEN, Context, Decimal
from operator import mul

from velocheck_state.constants import LIMB_BITS, SUMMARY
from velocheck_state.values import SCALE, Value, unscale

_sums = struct.Struct("<3d").unpack_from
_summary = struct.Struct("<11d").unpack_from
_SQUARES, _MIN_AND_MAX = slice(3, 7), (7, 9)
NO_SUMMARY = bytes(SUMMARY)
_ROUNDED = Context(prec=19, rounding=ROUND_HALF_EVEN)


def count_and_sum(piece: bytes) -> tuple[int, int]:
    if not piece:
        return 0, 0
    count, low, high = _sums(piece, -SUMMARY)
    if len(piece) == SUMMARY:
        return int(count), int(low) + (int(high) << LIMB_BITS)
    loose = array("q", piece[:-SUMMARY])
    return int(count) + len(loose), int(low) + (int(high) << LIMB_BITS) + sum(loose)


def _squares(piece: bytes) -> int:
    if not piece:
        return 0
    loose = array("q", piece[:-SUMMARY])
    limbs: int = sum(int(limb) << LIMB_BITS * place for place, limb in enumerate(_summary(piece, -SUMMARY)[_SQUARES]))
    return limbs + sum(map(mul, loose, loose), 0)


def _with_extremes(held: list[int], piece: bytes) -> list[int]:
    if not piece:
        return held
    held = held + array("q", piece[:-SUMMARY]).tolist()
    summary = _summary(piece, -SUMMARY)
    if summary[0]:
        held.extend((int(summary[at]) << LIMB_BITS) + int(summary[at + 1]) for at in _MIN_AND_MAX)
    return held


def mean(count: int, total: int) -> Value:
    return _ROUNDED.divide(total, count * SCALE) if count else None


def _stddev(count: int, total: int, held: list[int], add: bytes, subtract: bytes) -> Value:
    if count < 2:
        return None
    squares = sum(map(mul, held, held)) + _squares(add) - _squares(subtract)
    variance = (count * squares - total * total) / (count * (count - 1))
    return Decimal(f"{math.sqrt(variance) / SCALE:.15g}")


Finish = Callable[[int, int, list[int], bytes, bytes], Value]
"""From a window's count and scaled sum, the values that no piece holds, and the pieces to add and to subtract."""

FINISH: dict[str, Finish] = {
    "count": lambda count, total, held, add, subtract: count,
    "sum": lambda count, total, held, add, subtract: unscale(total),
    "avg": lambda count, total, held, add, subtract: mean(count, total),
    "min": lambda count, total, held, add, subtract: unscale(min(_with_extremes(held, add))) if count else None,
    "max": lambda count, total, held, add, subtract: unscale(max(_with_extremes(held, add))) if count else None,
    "stddev": _stddev,
}
