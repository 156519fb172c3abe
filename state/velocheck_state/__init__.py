"""Windows, sketches, lists and remembered decisions in Redis. Expressions are known here only by their text.

`State` is the way in. `velocheck_state.link` connects to Redis, and `velocheck_state.embedded` runs one.
"""

from velocheck_state.constants import (
    AROUND_ITS_TIME,
    AT_ITS_TIME,
    BLOOM,
    COUNT_MIN,
    DIGESTS,
    FIRST_SEEN,
    HYPERLOGLOG,
    LAST_ROW,
    MAX_AHEAD_MS,
    NUMBERS,
    PERCENTILES,
    SENDER_SKEW_MS,
    VALUES,
)
from velocheck_state.decisions.journal import Journal, JournalEntry, JournalState, PartState
from velocheck_state.decisions.log import Logged
from velocheck_state.decisions.records import Record, arrival_of, parse_record
from velocheck_state.decisions.reviews import REVIEW_CAP
from velocheck_state.keys import HEAD, Keys, id_digest, short_id
from velocheck_state.lists import Change, Entry, Lists
from velocheck_state.marks import MarksInUse
from velocheck_state.registry import Agreement, Heartbeat, Registry, Standing, StoredDescription
from velocheck_state.state import State
from velocheck_state.values import text_of
from velocheck_state.windows.inspection import Inspector
from velocheck_state.windows.model import Feature, History, Source, Window, retention
from velocheck_state.windows.plan import Plan, Timing
from velocheck_state.windows.reply import Search, sighted
from velocheck_state.windows.request import Request
from velocheck_state.windows.store import FENCE_MS, Final, PartlyUnavailable, Store

__all__ = [
    "AROUND_ITS_TIME",
    "AT_ITS_TIME",
    "BLOOM",
    "COUNT_MIN",
    "DIGESTS",
    "FENCE_MS",
    "FIRST_SEEN",
    "HEAD",
    "HYPERLOGLOG",
    "LAST_ROW",
    "MAX_AHEAD_MS",
    "NUMBERS",
    "PERCENTILES",
    "REVIEW_CAP",
    "SENDER_SKEW_MS",
    "VALUES",
    "Agreement",
    "Change",
    "Entry",
    "Feature",
    "Final",
    "Heartbeat",
    "History",
    "Inspector",
    "Journal",
    "JournalEntry",
    "JournalState",
    "Keys",
    "Lists",
    "Logged",
    "MarksInUse",
    "PartState",
    "PartlyUnavailable",
    "Plan",
    "Record",
    "Registry",
    "Request",
    "Search",
    "Source",
    "Standing",
    "State",
    "Store",
    "StoredDescription",
    "Timing",
    "Window",
    "arrival_of",
    "id_digest",
    "parse_record",
    "retention",
    "short_id",
    "sighted",
    "text_of",
]
