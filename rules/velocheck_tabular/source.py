"""A file's bytes and text, which can be read any number of times whether it is plain, gzipped or a pipe."""

import codecs
import gzip
import io
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, cast

from velocheck_tabular.errors import FileError
from velocheck_tabular.spelling import Spelling

_BLOCK = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}|(?:[\x81-\x9f][\x40-\xff]){3}").search
_UTF8_LETTER = re.compile(rb"[\xc3-\xc5][\x80-\xbf]").search


class Source:
    def __init__(self, name: str, path: Path, spelling: Spelling) -> None:
        self.name = name
        self.path = path
        self._spelling = spelling

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") as file:
                if file.peek(2)[:2] == b"\x1f\x8b":
                    with gzip.open(file) as unpacked:
                        yield cast(IO[bytes], unpacked)
                else:
                    yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FileError(f"{self.name}: the gzip data is damaged or cut short ({error}); copy it again") from None
        except OSError as error:
            raise FileError(f"{self.name}: cannot be read: {error.strerror or error}") from None

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        encoding = self._encoding
        with self.binary() as file:
            try:
                yield io.TextIOWrapper(file, encoding, newline="")
            except UnicodeError as error:
                raise FileError(f"{self.name}: is not {encoding} text ({error}); {self._remedy}") from None

    @cached_property
    def head(self) -> bytes:
        with self.binary() as file:
            return file.read(4096)

    @cached_property
    def _encoding(self) -> str:
        for mark, encoding in _MARKS:
            if self.head.startswith(mark):
                return encoding
        if self._spelling.encoding:
            return self._spelling.encoding
        for start, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
            if self.head[start::2].count(0) > len(self.head) / 4 > self.head[1 - start :: 2].count(0):
                return encoding
        return "utf-8" if self._is_utf8() else self._western()

    def _is_utf8(self) -> bool:
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            for block in self._blocks():
                decoder.decode(block)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return False
        return True

    def _western(self) -> str:
        """Accents stand among plain letters. Whole words of high bytes are a code page that cannot be guessed."""
        line = 1
        for block in self._blocks():
            if found := _OTHER_SCRIPT(block) or _UTF8_LETTER(block):
                line += block.count(b"\n", 0, found.start())
                cause = "the file is neither all UTF-8 nor Western European text"
                raise FileError(f"{self.name}:{line}: {cause}; {self._remedy}")
            line += block.count(b"\n")
        return "cp1252"

    def _blocks(self) -> Iterator[bytes]:
        with self.binary() as file:
            while block := file.read(_BLOCK):
                yield block

    @property
    def _remedy(self) -> str:
        return self._spelling.remedy("--encoding with its encoding, such as cp1251 or shift_jis", "save it as UTF-8")


@contextmanager
def open_source(path: Path, spelling: Spelling) -> Iterator[Source]:
    """`-` is standard input. It and other pipes are copied to a temporary file."""
    stdin = str(path) == "-"
    if not stdin and not path.is_fifo():
        yield Source(str(path), path, spelling)
        return
    with ExitStack() as stack:
        copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="velocheck-"))
        shutil.copyfileobj(sys.stdin.buffer if stdin else stack.enter_context(path.open("rb")), copy, _BLOCK)
        copy.flush()
        yield Source("<stdin>" if stdin else str(path), Path(copy.name), spelling)
