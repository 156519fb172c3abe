"""Which encoding some bytes are in."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

UNICODE = ("utf_32", "utf_16", "utf_8")
WESTERN = "cp1252"

# Nearly any bytes are valid Windows-1252, so text in another encoding would pass for it with the wrong letters.
find_not_western = re.compile(
    rb"""[\x80-\xff] (?:
        [\x80-\xff]{3}                                                    # a word of another alphabet
      | (?<=[\x81-\x9f]) [\x40-\xff] (?:[\x81-\x9f][\x40-\xff]){2}        # a word in Shift JIS
      | (?<=[\xc3-\xc5]) [\x80-\xbf]                                      # an accented letter in UTF-8
      | (?<=\xef)\xbb\xbf | (?<=\xff)\xfe | (?<=\xfe)\xff                 # a byte order mark
    )""",
    re.VERBOSE,
).search


class Encoding(NamedTuple):
    name: str
    has_mark: bool


def encoding_of(sample: bytes, candidates: Sequence[str]) -> Encoding | None:
    """The first of `candidates` in which all of `sample` is valid. UTF-16 and UTF-32 need a byte order mark."""
    from charset_normalizer import from_bytes

    # The library's own ranking goes by how much the text looks like prose, which ids and symbols do not.
    matches = from_bytes(sample, cp_isolation=list(candidates), threshold=math.inf, preemptive_behaviour=False)
    valid = [Encoding(match.encoding, match.bom) for match in matches]
    return min(valid, key=lambda encoding: candidates.index(encoding.name), default=None)
