"""The cells of an xlsx file. A formula gives the value that was last saved with it."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from zipfile import BadZipFile

from velocheck_tabular.errors import FileError
from velocheck_tabular.source import Source


@contextmanager
def open_workbook(source: Source) -> Iterator[dict[str, Iterator[list[object]]]]:
    """The rows of each visible sheet, by its title."""
    import openpyxl

    with source.binary() as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # They are about styles, which do not matter here.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                yield {sheet.title: _rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
        except (BadZipFile, KeyError, SyntaxError, ValueError, zlib.error):
            raise FileError(f"{source.name}: is not a whole .xlsx workbook; if it is a zip file, unpack it") from None


def _rows(sheet: Any) -> Iterator[list[object]]:
    sheet.reset_dimensions()  # Some programs record too small a size, which would cut the rows short.
    for row in sheet.iter_rows():
        yield [_value(cell) for cell in row]


def _value(cell: Any) -> object:
    value = cell.value
    if type(value) is float:  # A spreadsheet shows 15 digits; the rest is noise from its arithmetic.
        return float(f"{value:.15g}")
    if type(value) is int:
        if abs(value) >= 10**15:
            return float(value)
        if set(cell.number_format) == {"0"}:  # 742, shown as 0742.
            return str(value).zfill(len(cell.number_format))
    return value
