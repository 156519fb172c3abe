"""What a header says about its values, as in `Amount (cents)` or `Time (EST)`."""

import re

from velocheck_tabular.numbers import CENT_SIGNS, currency_codes

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+").findall
_MINOR = re.compile(
    r"(?i)cents?|cts?|c[eé]ntimos|centavos|centimes|pence|pennies|paise|[öø]re|minor|subunits?"
).fullmatch
_MULTIPLE = re.compile(r"(?i)thousands?|millions?|billions?|micros|000|k|mn|bn").fullmatch
_ZONE = re.compile(
    r"(?i)(?:utc|gmt|[(\[]) ?[-+\N{MINUS SIGN}] ?[0:]*[1-9]"
    r"|\b(?:africa|america|asia|atlantic|australia|canada|europe|indian|us)/"
    r"|\b(?:local|eastern|central|mountain|pacific|[ecmp][sd]?t|(?:a|ak|h|n)[sd]t|[cew]es?t|(?:a[ecw]|nz)[sd]?t"
    r"|[bgijk]st|sast|msk|wib|[cew]at|(?:ar|br|hk|ic|my|ph|pk|sg|tr)t)\b"
).search


def names_minor_unit(header: str) -> bool:
    return any(sign in header for sign in CENT_SIGNS) or any(map(_MINOR, _WORDS(header)))


def names_multiple(header: str) -> bool:
    return any(map(_MULTIPLE, _WORDS(header)))


def names_zone(header: str) -> bool:
    """One other than UTC."""
    return bool(_ZONE(header))


def named_currency(header: str) -> str | None:
    bracketed = _WORDS("".join(re.split(r"[(\[]", header, maxsplit=1)[1:]))
    words = [word.upper() for word in bracketed] if len(bracketed) == 1 else bracketed
    return next((word for word in words if word in currency_codes()), None)
