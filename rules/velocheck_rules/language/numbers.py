"""Decimal arithmetic that never raises and never looks at the thread's own decimal context.

The contexts trap nothing, so an overflow or a division by zero gives an infinity or a NaN, which callers turn to null.
"""

import math
from decimal import ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

from velocheck_rules.values import Number

DIGITS = 60
"""Numbers are below 10**DIGITS, and `+ - *` keep this many digits."""


def _context(digits: int) -> Context:
    return Context(digits, ROUND_HALF_EVEN, Emin=-DIGITS, Emax=DIGITS - 1, capitals=1, clamp=0, flags=[], traps=[])


EXACT = _context(DIGITS)
SHORT = _context(20)
_FOUR_DIGITS = _context(4)


def tidy(number: Number | None) -> Number | None:
    """The one spelling of a number: an int if it is whole, and no trailing zeros otherwise."""
    if not isinstance(number, Decimal):
        return number
    number = EXACT.normalize(number)
    if not number.is_finite():
        return None
    whole = int(number)
    return whole if whole == number else number


def from_float(number: float, digits: int) -> Number | None:
    return tidy(Decimal(f"{number:.{digits}g}"))


def plain(number: Number) -> str:
    """The number as text, never with an exponent."""
    return str(number) if isinstance(number, int) else f"{number:f}"


def readable(number: Number) -> str:
    """At most four decimal places, or four significant digits below 1."""
    if isinstance(number, int):
        return str(number)
    short = tidy(_FOUR_DIGITS.plus(number) if -1 < number < 1 else round_to(number, 4))
    return "null" if short is None else plain(short)


def remainder(dividend: Number, divisor: Number) -> Number | None:
    """The result has the sign of the divisor, as in Python."""
    rest = EXACT.remainder(dividend, divisor)
    if rest.is_finite() and rest and (rest < 0) != (divisor < 0):
        rest = EXACT.add(rest, divisor)
    return rest if rest.is_finite() else None


def round_to(number: Number, places: Number = 0) -> Number | None:
    value = EXACT.plus(number)
    places = max(-2 * DIGITS, min(places, 2 * DIGITS))
    if places != int(places) or not value.is_finite():
        return None
    shift = int(places)
    if shift >= DIGITS - value.adjusted():
        return value
    if shift < -value.adjusted() - 1:
        return 0
    # Rounding near 10**0 keeps clear of the context's exponent limits.
    rounded = EXACT.scaleb(EXACT.to_integral_value(EXACT.scaleb(value, shift)), -shift)
    return rounded if rounded.is_finite() else None


def floor(number: Number) -> Number | None:
    return tidy(EXACT.plus(number).to_integral_value(ROUND_FLOOR, EXACT))


def log(number: Number) -> Number | None:
    approximate = float(number)
    return from_float(math.log(approximate), 15) if approximate > 0 else None


def sqrt(number: Number) -> Number | None:
    root = SHORT.sqrt(number)
    return root if root.is_finite() else None


def absolute(number: Number) -> Number:
    return abs(number) if isinstance(number, int) else number.copy_abs()
