"""The little of HTTP/1.1 that a load generator needs. General clients cost more for a request than the server."""

import httptools

from velocheck_loadtest.results import DEGRADED


def _head(method: str, host: str, path: str, api_key: str | None) -> bytes:
    authorization = f"Authorization: Bearer {api_key}\r\n" if api_key else ""
    return f"{method} {path} HTTP/1.1\r\nHost: {host}\r\n{authorization}".encode()


def get(host: str, path: str, api_key: str | None) -> bytes:
    return _head("GET", host, path, api_key) + b"\r\n"


class Post:
    """Frames JSON bodies for one route."""

    def __init__(self, host: str, path: str, api_key: str | None = None) -> None:
        self._head = _head("POST", host, path, api_key) + b"Content-Type: application/json\r\nContent-Length: "

    def __call__(self, body: bytes) -> bytes:
        return b"%b%d\r\n\r\n%b" % (self._head, len(body), body)


class Replies:
    """Parses what arrives on one connection. The `on_` methods are the parser's callbacks."""

    def __init__(self) -> None:
        self.keep_alive = True
        self._parser = httptools.HttpResponseParser(self)
        self._body = b""
        self._complete: list[tuple[int, bytes]] = []

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """The status and body of each reply that `data` completes."""
        if not data:
            raise ConnectionError("connection closed")
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError as error:
            raise ConnectionError("the reply is not HTTP/1.1") from error
        complete = self._complete
        self._complete = []
        return complete

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._complete.append((self._parser.get_status_code(), self._body))
        self._body = b""
        self.keep_alive = self._parser.should_keep_alive()


def answer_failure(duplicate: bool, degraded: bool) -> str | None:
    """A duplicate fails too: every id is new, and a remembered answer is less work than a real one."""
    return DEGRADED if degraded else "duplicate answer" if duplicate else None
