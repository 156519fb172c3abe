"""Which side of a rollout a key is on. Changing this would move users' customers from one side to the other."""

from hashlib import blake2b

from velocheck_rules.language.numbers import plain, tidy
from velocheck_rules.values import Number, Value

_PLACES = 1_000_000


def is_live(rule_id: str, percent: Number, *key: Value) -> bool:
    """A key has one place in a line, and the first `percent` of the line are live. Each rule has a line of its own."""
    if None in key:
        return percent == 100
    digest = blake2b("\0".join([rule_id, *map(_spell, key)]).encode(), digest_size=8).digest()
    return int.from_bytes(digest) % _PLACES < int(percent * (_PLACES // 100))


def _spell(part: Value) -> str:
    return str(part) if part is None or isinstance(part, str | bool) else plain(tidy(part) or 0)
