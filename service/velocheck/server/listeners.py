"""The listening sockets and their TLS, set up before any worker starts so that a mistake is reported once."""

import errno
import socket
import ssl
import sys

from velocheck.server.settings import StartupError
from velocheck.tls import Tls

BACKLOG = 4096


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str, port: int, workers: int) -> list[socket.socket]:
    """A socket for each worker.

    Linux spreads connections evenly over sockets that share a port, while workers on one socket race to accept, and
    the fastest takes most. Sharing would also admit a second server, so the port is first tried without it.
    """
    if workers == 1 or sys.platform != "linux":
        return [_open(host, port, "--port", shared=False)] * workers
    check_free(host, port, "--port")
    return [_open(host, port, "--port", shared=True) for _ in range(workers)]


def check_free(host: str, port: int, option: str) -> None:
    _open(host, port, option, shared=False).close()


def _open(host: str, port: int, option: str, *, shared: bool) -> socket.socket:
    both = host == "::" and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=BACKLOG, reuse_port=shared, dualstack_ipv6=both
        )
    except (OSError, TypeError) as error:
        reason = getattr(error, "errno", None)
        if reason == errno.EADDRINUSE:
            off = ", or 0 to turn gRPC off" if option == "--grpc-port" else ""
            raise StartupError(f"{address(host, port)} is in use; give {option} another port{off}") from None
        remedy = (
            f"give {option} a port above 1023" if reason == errno.EACCES else "give --host an address of this machine"
        )
        raise StartupError(f"cannot listen on {address(host, port)}: {error}; {remedy}") from None


def tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")
    except OSError as error:
        raise StartupError(
            f"cannot use --tls-cert {tls.cert} with --tls-key {tls.key}: {error}; "
            "they must be a PEM certificate and its own key, with no passphrase"
        ) from None
    if tls.client_ca:
        try:
            context.load_verify_locations(tls.client_ca)
        except OSError as error:
            raise StartupError(f"cannot read PEM certificates from --tls-client-ca {tls.client_ca}: {error}") from None
        context.verify_mode = ssl.CERT_REQUIRED
    return context
