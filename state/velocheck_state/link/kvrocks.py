"""What is different about Apache Kvrocks, which speaks Redis's protocol and keeps its data on disk.

A script there writes each command to disk as it goes, so a crash would leave an event half counted. Inside MULTI and
EXEC its writes are one batch, which is stored whole or not at all.
"""

from collections import deque
from typing import Any

import hiredis

from velocheck_state.link.base import Argument, ReplyError
from velocheck_state.link.budget import pack

OLDEST_VERSION = (2, 14)
_SCRIPTS = ("EVAL", "EVALSHA", "FCALL")
_MULTI, _EXEC = pack(("MULTI",)), pack(("EXEC",))


class Transactions:
    """Puts each script in a transaction of its own, and reads the three replies to that as one."""

    def __init__(self, reader: hiredis.Reader) -> None:
        self._reader, self.feed = reader, reader.feed
        self._is_script: deque[bool] = deque()
        self._replies: list[Any] = []

    def frame(self, command: Argument, packed: bytes) -> bytes:
        self._is_script.append(command in _SCRIPTS)
        return _MULTI + packed + _EXEC if command in _SCRIPTS else packed

    def gets(self) -> Any:
        """The reply to the next call, or False if it has not all arrived, as from hiredis."""
        while (reply := self._reader.gets()) is not False:
            if not (self._is_script and self._is_script[0]):
                if self._is_script:
                    self._is_script.popleft()
                return reply
            self._replies.append(reply)
            if len(self._replies) == 3:
                self._is_script.popleft()
                replies, self._replies = self._replies, []
                # A command that is refused as it is queued has the cause, where EXEC says only that it gave up.
                return next((each for each in replies if type(each) is ReplyError), None) or reply[0]
        return False
