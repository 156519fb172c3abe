"""Where an archive is."""

from importlib.util import find_spec
from pathlib import Path

SQLITE = "sqlite:///"


class ArchiveError(Exception):
    """The archive cannot be used as it is. The message names the cause and the remedy."""


def archive_url(url: str | None, data: Path | None, namespace: str) -> str | None:
    """The URL given, checked. With none, the embedded archive in the folder `data`, if there is such a folder."""
    if url is None:
        return f"{SQLITE}{data.absolute()}/archive-{namespace}.sqlite" if data else None
    if url.startswith(SQLITE) and (path := url.removeprefix(SQLITE)) not in ("", ":memory:"):
        if not Path(path).parent.is_dir():
            raise ArchiveError(
                f"there is no folder {Path(path).parent} for the archive; an absolute path takes four slashes"
            )
        return f"{SQLITE}{Path(path).absolute()}"
    if not url.startswith(("postgresql://", "postgres://")):
        raise ArchiveError("--archive takes sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE")
    if find_spec("psycopg") is None:
        raise ArchiveError("PostgreSQL needs the postgres extra: pip install 'velocheck[postgres]'")
    return url
