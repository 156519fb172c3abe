"""`velocheck` on uvicorn's own HTTP protocol, so that every request goes through FastAPI."""

import runpy
from unittest import mock

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

if __name__ == "__main__":
    # Workers are forked, so they inherit the change.
    with mock.patch("velocheck.server.worker.DirectProtocol", HttpToolsProtocol):
        runpy.run_module("velocheck", run_name="__main__")
