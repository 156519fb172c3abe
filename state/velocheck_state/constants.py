"""Every constant that both Python and Lua need. `scripts.py` hands them to Lua as the module `constants`."""

DAY_MS = 86_400_000
LONGEST_MS = 1200 * DAY_MS
"""The TTL of what must outlive any window with its delay and lateness."""

# The packed layouts of a history. These are stored formats.
EVENT = 32
"""The bytes of a whole event: its time, its order among ties, a digest of its id, and its value."""
SUMMARY = 128
HEADER = 66 + SUMMARY
"""The bytes of a head's header. Format 1 notices a header because this is not a multiple of `EVENT`."""
CURSOR = 56
"""The bytes of one cursor of a tree (lua/lib/totals.lua)."""
LIMB_BITS = 42
"""Lua's numbers are exact only to 2^53, so sums travel in parts of this many bits."""
LONG = 255
"""The first byte of a value that does not fit in its event."""
LAST_ROW = 2**48
"""A backfilled event's order is its row number, which is at most this. Any time of arrival is greater."""

# The kinds of history. Each is the first character of a history's id.
NUMBERS = "n"
VALUES = "v"
DIGESTS = "d"
HYPERLOGLOG = "h"
COUNT_MIN = "c"
BLOOM = "b"
PERCENTILES = "q"
FIRST_SEEN = "f"
BIN_BASE = 9
BIN_DIGITS = 4
"""The bins of a percentile sketch are the leaves of a tree with this many branches and levels."""

# Records, list entries and key names. These are stored formats too.
FINAL = b"F"
RECORD_HEADER = 13
LIST_TIMES = 24
ID_CHARS = 20
"""The length of an id's digest in base 64, the form in which it ends a record's key and stands in the log."""
ERASED_SUFFIX = b":erased"
DECISIONS_SUFFIX = b":decisions"
MARKER_INFIX = b":m:"
SEEN_SUFFIX = b":seen"
NOTE_MARK = b"\n"
"""In a list entry, it stands where a rule's id would begin, and a person's note follows."""
STATE_SUFFIX = b":state"
JOURNAL_ITEMS = 2_000_000
"""With this many items waiting for the archive, a part of the journal takes no more records."""
LAPSE_MS = 600_000
"""Servers without an archive write the journal until no server with one has run for this long."""
ABANDONED_MS = 7 * DAY_MS
"""How long the journal then waits for such a server to return."""
STAMP_SUFFIX = b":stamp"
VERSION_SUFFIX = b":version"
FEED_SUFFIX = b":feed"
FEED_MS = 600_000
FEED_ITEMS = 100_000
"""A list's feed keeps its changes for this long, and this many. A worker further behind reads the list again."""
ENTRY_DIGEST_CHARS = 16
GIVEN_READING = 255
"""No entry starts with this byte. In a request it stands for one that has been looked up, and the reading follows."""

# The arguments of a call, counted from 1 as Lua counts. Only `windows/request.py` uses them in Python.
PLAN_AT = 1
RETIRED_AT = 2
PREAMBLE = 2
RECORD_AT = 1
CLAIM_AT = 2
STAMP_AT = 3
REMOVE = b"-"
RENEW = b"="
SEEK_AT = 26
"""The byte of a stamp that says where to look for the event before it is counted. It is 0 for nowhere."""
AT_ITS_TIME = 1
AROUND_ITS_TIME = 2

# What marks the reply for an event that is not simply new. Only `windows/reply.py` uses them in Python.
KNOWN = -1
REPORTED = -2
SIGHTED = -3
NO_PART = "NOPART"
"""How the error starts for an item whose primary has no part (parts.py)."""

MAX_AHEAD_MS = 300_000
"""How far an event's timestamp, and so the trimming of its key, may be ahead of the clock."""
SENDER_SKEW_MS = 60_000
"""How far a sender's own record of an event's time may be from the time that the service gave it."""
REVIEW_MS = 400 * DAY_MS
"""How long a decision may wait for review."""
