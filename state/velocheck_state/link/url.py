"""Redis URLs, as options for redis-py. No message quotes the URL: in a malformed one, any part may be the password."""

import re
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

from redis.asyncio import connection as redis_py

from velocheck_state.link.base import Unsuitable

Options = dict[str, Any]
"""What a redis-py `ConnectionPool` takes, but for the address."""

_FORMS = (
    "use redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://... for TLS, unix:///PATH or "
    "redis+sentinel://HOST[:PORT],.../NAME[/DB], and percent-encode any / ? # [ ] in a password"
)
_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_check_hostname")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
NAME_MISMATCHES = (62, 64)
"""OpenSSL's codes for a host name and for an address."""
# The link reads RESP2, sets its own time limits, and sends no command that a narrow ACL would log as refused.
_FIXED: Options = {"protocol": 2, "socket_timeout": None, "socket_connect_timeout": None, "driver_info": None}


class Address(NamedTuple):
    """A host and port, or the path of a unix socket and no port."""

    host: str
    port: int | None

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def pool(self, options: Options) -> redis_py.ConnectionPool:
        place: Options = {"path": self.host} if self.port is None else {"host": self.host, "port": self.port}
        return redis_py.ConnectionPool(**place, **options)


@dataclass(frozen=True)
class Target:
    """A parsed URL. With `primary_name`, the addresses are those of sentinels."""

    addresses: tuple[Address, ...]
    primary_name: str | None
    options: Options = field(repr=False)
    sentinel_options: Options = field(repr=False)


class _TlsConnection(redis_py.SSLConnection):
    """redis-py would trust the system's authorities as well as `ssl_ca_certs`, so it is given a context ready made.

    Clusters and sentinels announce addresses, which a certificate seldom has. So it may name any of the URL's `hosts`.
    `is_private` says that the URL named an authority, and is only for error messages.
    """

    def __init__(self, tls: ssl.SSLContext, hosts: Sequence[str], is_private: bool, **options: Any) -> None:
        super().__init__(**options)
        self.ssl_context.context = tls
        self._names, self._name = list(dict.fromkeys([self.host, *hosts])), self.host

    async def _connect(self) -> None:
        for name in self._names:
            self._name = name
            try:
                await super()._connect()  # type: ignore[no-untyped-call]
                return
            except ssl.SSLCertVerificationError as error:
                if error.verify_code not in NAME_MISMATCHES or name == self._names[-1]:
                    raise

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self._name}


def parse_url(url: str) -> Target:
    """redis-py reads a URL with one host. This adds several hosts and sentinels, and refuses what it would guess at."""
    try:
        parts = urlsplit(url.strip().replace("[", "%5B").replace("]", "%5D"))  # It takes only one IPv6 host.
        _check(parts)
        name, servers = _read_servers(parts)
    except ValueError:
        raise _bad("a host, port or database is malformed") from None
    given = servers[0]
    if parts.scheme == "unix":
        addresses = [Address(unquote(parts.path, errors="surrogateescape"), None)]  # A path need not be UTF-8.
    elif all("host" in server for server in servers):
        addresses = [Address(server["host"], server.get("port", 26379 if name else 6379)) for server in servers]
    else:
        raise _bad("a host is missing")
    shared = _FIXED | {"connection_class": given.get("connection_class", redis_py.Connection)}
    if parts.scheme.startswith("rediss"):
        shared |= {"connection_class": _TlsConnection, "tls": _tls_context(given)}
        shared |= {"hosts": tuple(address.host for address in addresses), "is_private": "ssl_ca_certs" in given}
    password = unquote(parts.password or "", errors="surrogateescape").encode(errors="surrogateescape")  # Nor need it.
    login = {"username": given.get("username"), "password": password, "db": given.get("db", 0)}
    sentinel_login = {"username": given.get("sentinel_username"), "password": given.get("sentinel_password")}
    return Target(tuple(addresses), name, shared | login, shared | sentinel_login)


def _check(parts: SplitResult) -> None:
    if parts.scheme not in _SCHEMES:
        raise _bad("its scheme is missing or unknown")
    if parts.fragment:
        raise _bad("it holds a #")
    # redis-py takes more options, but some would make it send a call twice, or change the form of replies.
    known = ("db", *_TLS_OPTIONS * ("rediss" in parts.scheme), *_SENTINEL_OPTIONS * ("sentinel" in parts.scheme))
    if parse_qs(parts.query, keep_blank_values=True).keys() - known:
        raise Unsuitable(f"The Redis URL has an unknown option; with this scheme it takes {', '.join(known)}")
    if parts.scheme == "unix" and (parts.hostname or not parts.path):
        raise _bad("a socket needs an absolute path, so three slashes")


def _read_servers(parts: SplitResult) -> tuple[str | None, list[Options]]:
    """The name that sentinels know the primary by, and what redis-py makes of the URL for each host."""
    scheme, _, watched = parts.scheme.partition("+")
    name, path = "", parts.path
    if watched:
        name, _, path = path.lstrip("/").partition("/")
        if not name:
            raise _bad("it lacks the name that the sentinels know the primary by")
    if scheme != "unix" and not re.fullmatch(r"/*\d*/*", path):
        raise _bad("its database is not a number")
    login, _, hosts = parts.netloc.rpartition("@")
    query = parts.query.replace("+", "%2B")  # In a password or a file's name, a plus is not a space.
    urls = [f"{scheme}://{login}@{unquote(host)}/{path}?{query}" for host in hosts.split(",")]
    return unquote(name) or None, [dict(redis_py.parse_url(url)) for url in urls]


def _tls_context(given: Options) -> ssl.SSLContext:
    fault = "ssl_ca_certs is not a readable PEM file"
    try:
        context = ssl.create_default_context(cafile=given.get("ssl_ca_certs"))
        if "ssl_certfile" in given or "ssl_keyfile" in given:
            fault = "ssl_certfile and ssl_keyfile are not a PEM certificate and its key"
            context.load_cert_chain(given.get("ssl_certfile", ""), given.get("ssl_keyfile"), password="")
    except OSError as error:
        raise Unsuitable(f"The Redis URL's {fault}: {error.strerror}") from None
    if "ssl_ca_certs" in given:  # From Python 3.13 this flag is set, and refuses many a private authority.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = given.get("ssl_check_hostname", True)
    return context


def _bad(cause: str) -> Unsuitable:
    return Unsuitable(f"The Redis URL is not valid: {cause}; {_FORMS}")
