"""The zip archive inside an xlsx file, which refuses a part that unpacks to more than its limit."""

import io
import re
from typing import IO, Any, Literal, NoReturn
from zipfile import ZipFile, ZipInfo

from velocheck_tabular import limits
from velocheck_tabular.errors import FileError, quoted
from velocheck_tabular.source import Source

_BLOCK = 1 << 16
_find_row_or_string = re.compile(rb"<(?:\w{1,32}:)?(?:row|si)[\s/>]").search


class BoundedArchive(ZipFile):
    """Parts are checked as openpyxl opens them, so those that it leaves alone, such as pictures, have no limit."""

    def __init__(self, source: Source, file: IO[bytes]) -> None:
        super().__init__(file)
        self._source = source

    def open(self, name: str | ZipInfo, mode: Literal["r", "w"] = "r", pwd: bytes | None = None, **_: Any) -> Any:
        info = name if isinstance(name, ZipInfo) else self.getinfo(name)
        self._source.check_unpacked(info.file_size)
        return _Part(self._source.name, info, super().open(info))

    def check_strings(self, name: str) -> None:
        """Shared strings are all kept in memory, and skimming them is far quicker than parsing them."""
        with self.open(name) as part:
            part.check_size(limits.MAX_XLSX_STRINGS_BYTES)
            strings = 0
            while block := part.read(_BLOCK):
                strings += block.count(b"<si") + block.count(b":si") // 2
                if strings > limits.MAX_XLSX_STRINGS:
                    part.refuse(f"is over the limit of {limits.MAX_XLSX_STRINGS:,} strings")


class _Part(io.RawIOBase):
    def __init__(self, file: str, info: ZipInfo, stream: IO[bytes]) -> None:
        self._file = file
        self._info = info
        self._stream = stream
        self._rows = 0
        self._since_row = 0

    def read(self, size: int = -1, /) -> bytes:
        """openpyxl reads sheets and shared strings in blocks, and every other part whole."""
        if size < 0:
            self.check_size(limits.MAX_XLSX_OTHER_PART_BYTES)
            return self._stream.read(self._info.file_size)
        self.check_size(limits.MAX_XLSX_SHEET_BYTES)
        block = self._stream.read(size)
        # The parser builds a whole row before it gives any of it, so a row is measured here, on its way in.
        self._since_row = 0 if _find_row_or_string(block) else self._since_row + len(block)
        if self._since_row > limits.MAX_XLSX_ROW_BYTES:
            self.refuse(f"has a row or a string over the limit of {limits.mebibytes(limits.MAX_XLSX_ROW_BYTES)}")
        # openpyxl passes over rows that repeat a number, so the numbers alone do not bound the work.
        self._rows += block.count(b"<row ") + block.count(b"<row>") + block.count(b"<row/")
        if self._rows > limits.MAX_SHEET_ROWS:
            self.refuse(f"is over the limit of {limits.MAX_SHEET_ROWS:,} rows")
        return block

    def close(self) -> None:
        self._stream.close()
        super().close()

    def check_size(self, limit: int) -> None:
        """`zipfile` gives no more than the size that the archive declares, so that size can be trusted."""
        if self._info.file_size > limit:
            self.refuse(f"unpacks to over the limit of {limits.mebibytes(limit)}")

    def refuse(self, cause: str) -> NoReturn:
        raise FileError(f"{self._file}: its part {quoted(self._info.filename)} {cause}; save the data as CSV")
