"""One growing file, a row a line."""

import os
from collections.abc import Sequence
from pathlib import Path

from velocheck.answers import to_json
from velocheck.export.place import ExportError, Place


class JsonLines:
    def __init__(self, path: Path, place: Place) -> None:
        self._path = path
        self.place = place
        self._append(b"", place.cursor)

    def add(self, rows: Sequence[object], cursor: str | None) -> None:
        if rows or cursor != self.place.cursor:
            self._append(b"".join(to_json(row) + b"\n" for row in rows), cursor)

    def finish(self) -> None:
        """Every page is saved as it comes."""

    def _append(self, lines: bytes, cursor: str | None) -> None:
        with self._path.open("ab") as file:
            size = file.tell()
            if size == 0 and self.place.written:  # moved away, to be archived
                self.place.save(self.place.cursor, 0)
            if size < self.place.written:
                raise ExportError(f"{self._path} is shorter than this export left it; restore it, or move it away")
            file.truncate(self.place.written)
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
        self.place.save(cursor, self.place.written + len(lines))
