"""Everything that one namespace keeps in Redis."""

from copy import copy

from velocheck_state.beacons import Beacons
from velocheck_state.clock import StoreClock
from velocheck_state.decisions.journal import Journal
from velocheck_state.decisions.log import Log
from velocheck_state.decisions.pending import Pending
from velocheck_state.decisions.records import Records
from velocheck_state.decisions.reports import Reports
from velocheck_state.decisions.reviews import Reviews
from velocheck_state.decisions.sample import Sample
from velocheck_state.decisions.viewers import Viewers
from velocheck_state.keys import Keys
from velocheck_state.link import Link
from velocheck_state.list_feed import ListFeed
from velocheck_state.lists import Lists
from velocheck_state.marks import MarkStore
from velocheck_state.migrations import FormatMarker
from velocheck_state.migrations.format_2 import LongFences
from velocheck_state.parts import Parts
from velocheck_state.registry import Registry
from velocheck_state.windows.cluster import ClusterStore
from velocheck_state.windows.inspection import Inspector
from velocheck_state.windows.loading import Loader
from velocheck_state.windows.node import NodeStore
from velocheck_state.windows.store import Store


class State:
    """`slack_ms` lengthens every TTL, for replays, whose event time may pass more slowly than the wall clock."""

    def __init__(self, link: Link, keys: Keys, slack_ms: int = 0) -> None:
        self.link = link
        self.keys = keys
        self.slack_ms = slack_ms
        self.format = FormatMarker(link, keys)
        self.long_fences = LongFences(link, keys)
        self.records = Records(link, keys)
        self.clock = StoreClock(self.records, keys)
        self.marks = MarkStore(link, keys)
        self.beacons = Beacons(link, keys)
        self.reports = Reports(link, keys)
        self.lists = Lists(link, keys, slack_ms)
        self.list_feed = ListFeed(link, keys)
        self.parts = Parts(link, keys)
        self.pending = Pending(link, keys, self.parts)
        self.log = Log(link, keys, self.parts)
        self.journal = Journal(link, keys, self.parts)
        self.sample = Sample(link, keys)
        self.reviews = Reviews(link, keys, self.parts)
        self.viewers = Viewers(link, keys)
        self.registry = Registry(link, keys)
        self.loader = Loader(link)
        self._node = NodeStore(link, keys, self.journal)
        self._cluster = ClusterStore(link, keys, self.journal, self.lists.lookups)

    @property
    def store(self) -> Store:
        """A link that was opened during an outage learns only later whether Redis is a cluster."""
        return self._cluster if self.link.sharded else self._node

    def rehearsing(self) -> "State":
        """The same namespace, with a store that counts an event and keeps nothing of it."""
        state = copy(self)
        state._node = NodeStore(self.link, self.keys, self.journal, rehearses=True)
        state._cluster = ClusterStore(self.link, self.keys, self.journal, self.lists.lookups, rehearses=True)
        return state

    @property
    def inspector(self) -> Inspector:
        return Inspector(self.link, self.keys, self.store.clock_skew_us)
