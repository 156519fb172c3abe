"""The files with which HTTP and gRPC speak TLS."""

from pathlib import Path
from typing import NamedTuple


class Tls(NamedTuple):
    """PEM files. With `client_ca`, callers must show a certificate that it signed."""

    cert: Path
    key: Path
    client_ca: Path | None = None
