"""What can be wrong with a file, a row and a cell."""


class FileError(Exception):
    """A file that cannot be read safely. The message names the file, the line, the cause and the remedy."""


class BadRow(FileError):
    """One unreadable row, which casts no doubt on the others."""

    def __init__(self, file: str, line: int, cause: str) -> None:
        super().__init__(f"{file}:{line}: {cause}")
        self.line = line


class BadCell(Exception):
    """One unreadable value. The message continues a sentence that begins with the value."""


class BadColumn(BadCell):
    """A value which shows that its whole column is ambiguous or ruined, so that skipping its row would not help."""


def quoted(value: object) -> str:
    """A file's text as it may be shown in a message: short, and with no control characters."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")
