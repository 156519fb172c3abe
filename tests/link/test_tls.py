import asyncio
import gc
import shutil
import ssl
import subprocess

import pytest
import uvloop

from support.links import increment, increment_once_back, linked
from support.redis_servers import RedisServer, binary_of, free_port, wait_until
from velocheck_state.link import Unavailable, Unsuitable, connect


class Certificate:
    """One that serves both ends. With no `authority` it signs itself."""

    def __init__(self, folder, name="IP:127.0.0.1", authority=None):
        if not shutil.which("openssl") or b"tls-ca-cert-file" not in binary_of("redis").read_bytes():
            pytest.skip("needs openssl, and a redis-server that is built with TLS")
        self.file, self.key = folder / "cert.pem", folder / "key.pem"
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={folder.name} -addext subjectAltName={name}"
        command = ["openssl", *request.split(), "-out", self.file, "-keyout", self.key]
        command += ["-CA", authority.file, "-CAkey", authority.key] if authority else []
        self.authority = (authority or self).file
        subprocess.run(command, check=True, capture_output=True)
        self.login = f"ssl_certfile={self.file}&ssl_keyfile={self.key}"
        self.options = f"ssl_ca_certs={self.authority}&{self.login}"

    def server(self, folder, *options, config=""):
        port = free_port()
        tls = f"tls-port {port}\ntls-cert-file {self.file}\ntls-key-file {self.key}\n"
        tls += f"tls-ca-cert-file {self.authority}\n"
        server = RedisServer(folder, *options, flavour="redis", config=tls + config)
        server.tls_port = port
        return server


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return Certificate(tmp_path_factory.mktemp("certificate"))


async def test_tls_checks_the_server_and_presents_a_client_certificate(certificate, tmp_path):
    with certificate.server(tmp_path) as server:
        url = f"rediss://127.0.0.1:{server.tls_port}"
        with pytest.raises(Unsuitable, match="ssl_ca_certs"):
            await connect(url)
        with pytest.raises(Unavailable, match="ssl_certfile"):
            await connect(f"{url}?ssl_ca_certs={certificate.file}")
        with pytest.raises(Unavailable, match="use rediss://"):
            await connect(url.replace("rediss", "redis"))
        async with linked(f"{url}?{certificate.options}") as link:
            assert await increment(link) == 1
            server.admin("CLIENT", "KILL", "TYPE", "normal")
            assert await increment_once_back(link) == 2


def test_tls_carries_large_calls_and_notices_a_loss_on_the_event_loop_that_workers_use(certificate, tmp_path):
    async def use(server):
        async with linked(f"rediss://127.0.0.1:{server.tls_port}?{certificate.options}") as link:
            gc.collect()  # The socket must outlive the redis-py connection that opened it.
            values = [bytes([number]) * 300_000 for number in range(20)]
            assert await asyncio.gather(*(link.call("ECHO", value) for value in values)) == values
            server.admin("CLIENT", "KILL", "TYPE", "normal")
            assert await increment_once_back(link) == 1

    with certificate.server(tmp_path) as server:
        uvloop.run(use(server))


async def test_the_host_name_is_checked_unless_the_url_says_not_to(certificate, tmp_path):
    with certificate.server(tmp_path) as server:
        url = f"rediss://localhost:{server.tls_port}?{certificate.options}"
        with pytest.raises(Unsuitable, match="mismatch"):
            await connect(url)
        async with linked(f"{url}&ssl_check_hostname=false") as link:
            assert await increment(link) == 1


async def test_named_authorities_replace_those_of_the_system(certificate, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.file))
    with certificate.server(tmp_path / "redis") as server:
        url = f"rediss://127.0.0.1:{server.tls_port}?{certificate.login}"
        async with linked(url) as link:
            assert await increment(link) == 1
        with pytest.raises(Unsuitable, match="not trusted"):
            await connect(f"{url}&ssl_ca_certs={Certificate(tmp_path).file}")


async def test_sentinels_and_their_primary_are_reached_by_tls(certificate, tmp_path):
    with certificate.server(tmp_path / "primary") as primary:
        config = f"tls-replication yes\nsentinel monitor main 127.0.0.1 {primary.tls_port} 1"
        with certificate.server(tmp_path / "sentinel", "--sentinel", config=config) as sentinel:
            async with linked(f"rediss+sentinel://127.0.0.1:{sentinel.tls_port}/main?{certificate.options}") as link:
                assert await increment(link) == 1


async def test_a_cluster_is_discovered_by_tls_and_with_a_login(certificate, tmp_path):
    config = f"cluster-enabled yes\ncluster-port {free_port()}\ntls-cluster yes"
    with certificate.server(tmp_path, config=config) as server:
        server.admin("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: b"state:ok" in server.admin("CLUSTER", "INFO"))
        server.admin("ACL", "SETUSER", "app", "on", ">secret", "~velocheck:*", "+@all", "-@dangerous", "+info")
        server.admin("CONFIG", "SET", "requirepass", "other")
        async with linked(f"rediss://app:secret@127.0.0.1:{server.tls_port}?{certificate.options}") as link:
            assert link.sharded
            assert await increment(link, b"velocheck:n") == 1


async def test_a_private_authority_that_states_no_key_usage_is_trusted_on_any_python(
    certificate, tmp_path, monkeypatch
):
    def as_from_python_3_13(make=ssl.create_default_context, **options):
        context = make(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    signed = Certificate(tmp_path, authority=certificate)
    with signed.server(tmp_path / "redis") as server:
        async with linked(f"rediss://127.0.0.1:{server.tls_port}?{signed.options}") as link:
            assert await increment(link) == 1


async def test_a_clusters_nodes_that_announce_addresses_are_checked_against_the_name_in_the_url(tmp_path):
    named = Certificate(tmp_path, "DNS:localhost")
    config = f"cluster-enabled yes\ncluster-port {free_port()}\ntls-cluster yes\ncluster-announce-ip 127.0.0.1"
    with named.server(tmp_path / "redis", config=config) as server:
        server.admin("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: b"state:ok" in server.admin("CLUSTER", "INFO"))
        async with linked(f"rediss://localhost:{server.tls_port}?{named.options}") as link:
            assert await increment(link) == 1
        with pytest.raises(Unsuitable, match="put the host name that it was issued to in the URL"):
            await connect(f"rediss://127.0.0.1:{server.tls_port}?{named.options}")
