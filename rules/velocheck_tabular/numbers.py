"""Numbers as they are typed: `1200.5`, `$1,200.50`, `1.200,50 €`, `(3.50)`."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from functools import cache

from velocheck_tabular.errors import BadCell, BadColumn, quoted
from velocheck_tabular.spelling import Spelling, Survey, means_missing

LIMIT = 10**14
CENT_SIGNS = "\N{CENT SIGN}\N{FULLWIDTH CENT SIGN}\N{MILL SIGN}"
_PLAIN = re.compile(r"-?[0-9]{1,14}(\.[0-9]+)?").fullmatch
_DRESSED = re.compile(
    r"(?P<lead>[-+]?) ?(?P<before>[^-+0-9.,]*)(?P<sign>[-+]?) ?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?[.,]?)(?P<exponent>[eE][-+]?[0-9]{1,3})?"
    r"(?P<after>[^-+0-9]*)(?P<trail>-?)"
).fullmatch
_MARKED = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:(?:[{other}' ][0-9]{{2}})*|(?:[{other}' ][0-9]{{3}})*)[{other}' ][0-9]{{3}})"
        rf"(?:[{mark}]([0-9]*))?"
    ).fullmatch
    for mark, other in (".,", ",.")
}
_TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
_CURRENCY_WORDS = frozenset({"kr", "zł", "kč", "ft", "fr", "rs", "rp", "rm", "r", "lei", "руб", "円", "元", "원"})  # noqa: RUF001


class NumberReader:
    """Reads one column, all with one decimal mark.

    `1,234` and `1.234` fit either mark. The column's other values decide, then those of the file's other number
    columns (the rest of `surveys`). With nothing to go by, a point is a decimal point, except between semicolons.
    """

    def __init__(self, spelling: Spelling, surveys: Sequence[Survey], separator: str, one_currency: bool) -> None:
        self._spelling = spelling
        self._surveys = surveys
        self._separator = separator
        self._one_currency = one_currency
        self._mark = spelling.decimal_mark
        self._currency = ""

    def read(self, cell: object) -> int | Decimal | None:
        if isinstance(cell, str):
            plain = _PLAIN(cell)
            if plain and not plain[1]:
                return int(cell)
            if plain and self._mark == ".":
                return Decimal(cell)
            return self._read_text(cell.strip())
        if cell is None or cell != cell:
            return None
        if isinstance(cell, bool) or not isinstance(cell, int | float | Decimal):
            raise BadCell("is not a number")
        return _bounded(Decimal(str(cell)))

    def _read_text(self, text: str) -> int | Decimal | None:
        if means_missing(text):
            return None
        negative, digits, exponent, currency = _undress(text)
        readings = _readings(digits)
        if not readings:
            raise BadCell("is not a number")
        if currency and any(sign in currency for sign in CENT_SIGNS):
            remedy = "write it in the major unit"
            if self._spelling.from_flags:
                remedy += ", or for a column of cents remove the signs and pass --map amount_minor=COLUMN"
            raise BadCell(f"is in a minor unit; {remedy}")
        if len(set(readings.values())) == 1 and len(readings) == 2:
            plain = readings["."]
        else:
            if self._mark is None:
                self._mark = next(iter(readings)) if len(readings) == 1 else self._find_mark(digits, readings)
            if self._mark not in readings:
                name = "point" if self._mark == "." else "comma"
                raise BadColumn(f"does not fit the column's decimal {name}; write all its numbers one way")
            plain = readings[self._mark]
        if currency and self._one_currency:
            self._currency = self._currency or currency
            if currency != self._currency:
                raise BadColumn(
                    f"is in another currency than the {quoted(self._currency)} above it; "
                    "give the currency a column of its own"
                )
        return _bounded(Decimal("-" * negative + plain + exponent))

    def _find_mark(self, digits: str, readings: dict[str, str]) -> str:
        for survey in self._surveys:
            for cell in survey():
                if isinstance(cell, str) and ("," in cell or "." in cell):
                    try:
                        fitting = _readings(_undress(cell.strip())[1])
                    except BadCell:
                        continue
                    if len(fitting) == 1:
                        return next(iter(fitting))
        if "." in digits and self._separator != ";":
            return "."
        remedy = self._spelling.remedy(
            "--decimal-mark . or --decimal-mark ,", "leave out the thousands mark, or add a zero to the decimals"
        )
        raise BadColumn(f"may be {readings['.']} or {readings[',']}, and no other row tells which; {remedy}")


def _undress(text: str) -> tuple[bool, str, str, str]:
    """Splits off the sign, the exponent and the currency."""
    if not text.isascii():
        text = " ".join(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).split())
    if "(" in text and text.endswith(")"):
        text = text[:-1].replace("(", "-", 1).strip()
    parts = _DRESSED(text) if len(text) <= 100 else None
    if parts is None:
        raise BadCell("is not a number")
    sign = parts["lead"] + parts["sign"] + parts["trail"]
    before, after = parts["before"].strip(), parts["after"].strip()
    if len(sign) > 1 or not all(_is_currency(unit) for unit in (before, after) if unit):
        raise BadCell("is not a number")
    return sign == "-", parts["digits"], parts["exponent"] or "", before + after


def _is_currency(unit: str) -> bool:
    symbol = len(unit) <= 4 and unicodedata.category(unit[-1]) == "Sc"
    return symbol or unit.lower().rstrip(".") in _CURRENCY_WORDS or unit.upper() in currency_codes()


@cache
def currency_codes() -> frozenset[str]:
    from iso4217 import Currency

    return frozenset(currency.code for currency in Currency)


def _readings(digits: str) -> dict[str, str]:
    """The plain spelling of `digits` under each decimal mark that fits it."""
    found = {}
    for mark, fits in _MARKED.items():
        if parts := fits(digits):
            whole = "".join(filter(str.isdigit, parts[1])) or "0"
            found[mark] = f"{whole}.{parts[2]}" if parts[2] else whole
    return found


def _bounded(number: Decimal) -> int | Decimal:
    if not number.is_finite() or number.copy_abs() >= LIMIT:
        raise BadCell("is too large: a number must be below 10^14")
    whole = int(number)
    return whole if whole == number else number
