"""A time zone that is written beside a time, by its name or by an abbreviation."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from velocheck_tabular.errors import BadColumn

_HOURS = {
    **{"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3, "IDT": 3, "PKT": 5, "WIB": 7, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "HST": -10, "BRT": -3},
    **{"AKST": -9, "AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CDT": -5, "EST": -5, "EDT": -4, "ADT": -3},
    **{"NST": -3.5, "NDT": -2.5},
}
_AMBIGUOUS = {"IST": "India, Ireland or Israel", "CST": "North America or China", "AST": "the Atlantic or Arabia"}
_ZONE = re.compile(rf"\s\(?({'|'.join([*_HOURS, *_AMBIGUOUS])}|[A-Z][A-Za-z]+(?:/[A-Za-z0-9_+-]+){{1,2}})\)?(?=\s|$)")


def split_zone(text: str) -> tuple[str, str | None]:
    """The text without its zone, and the zone."""
    found = _ZONE.search(text)
    return (text[: found.start()] + text[found.end() :], found[1]) if found else (text, None)


def zone_of(name: str, moment: datetime, given: tzinfo | None, remedy: str) -> tzinfo:
    """An abbreviation means what it does in the `given` zone, if that uses it at this local time."""
    for fold in (0, 1) if given else ():
        local = moment.replace(tzinfo=given, fold=fold)
        if local.tzname() == name:
            return timezone(local.utcoffset() or timedelta())
    if name in _AMBIGUOUS:
        raise BadColumn(f"is in {name}, which may be the time of {_AMBIGUOUS[name]}; {remedy}")
    return _zone(name)


@lru_cache(maxsize=256)
def _zone(name: str) -> tzinfo:
    try:
        return timezone(timedelta(hours=_HOURS[name])) if name in _HOURS else ZoneInfo(name)
    except (KeyError, OSError):
        raise ValueError("there is no such time zone") from None
