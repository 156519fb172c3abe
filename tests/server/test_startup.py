"""What `velocheck serve` refuses to start with, and how it says so."""

import shutil
import socket
import ssl
import subprocess

import httpx
import pytest

from support.service import Service, free_port, velocheck

RULES = "version: 1\nsettings: {deadline: 30s}\nrules: [{id: big, when: amount > 100, action: block}]"


@pytest.fixture
def serve(tmp_path):
    (tmp_path / "r.yaml").write_text(RULES)

    def serve(*flags, **env):
        defaults = {"VELOCHECK_HTTP_PORT": str(free_port()), "VELOCHECK_GRPC_PORT": "0"}
        result = velocheck("serve", *flags, env=defaults | env, cwd=tmp_path)
        assert "Traceback" not in result.stderr
        return result.returncode, result.stderr

    return serve


def test_off_loopback_all_that_is_missing_is_named(serve):
    status, said = serve("--host", "0.0.0.0")
    assert status == 2
    assert all(need in said for need in ("VELOCHECK_API_KEYS", "--no-auth", "--rules", "--redis", "--data"))
    status, said = serve(VELOCHECK_HOST="::", VELOCHECK_API_KEYS="k", VELOCHECK_DATA="d")
    assert (status, "--rules" in said, "--no-auth" in said, "--data" in said) == (2, True, False, False)


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--no-auth"], {"VELOCHECK_API_KEYS": "k"}, "keys are set"),
        (["--tls-cert", "r.yaml"], {}, "--tls-key"),
        (["--namespace", "a{b}"], {}, "--namespace"),
    ],
)
def test_wrong_usage_exits_with_2(serve, flags, env, cause):
    status, said = serve(*flags, **env)
    assert status == 2 and cause in said


@pytest.mark.parametrize("option", ["--port", "--grpc-port"])
@pytest.mark.slow
def test_a_port_in_use_is_named_even_if_its_holder_would_share(serve, option):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as holder:
        port = holder.getsockname()[1]
        status, said = serve("--rules", "r.yaml", "--workers", 2, option, port)
    assert status == 1 and f"127.0.0.1:{port} is in use; give {option}" in said


def test_broken_rules_are_shown_with_their_place(serve, tmp_path):
    (tmp_path / "r.yaml").write_text(RULES.replace("amount", "amuont"))
    status, said = serve("--rules", "r.yaml")
    assert status == 1 and "r.yaml:3:" in said


def test_an_absent_redis_is_reported_once_and_without_its_password(serve):
    status, said = serve("--rules", "r.yaml", "--workers", 2, "--redis", f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert (status, said.count("error: "), "hunter2" in said) == (1, 1, False)


@pytest.mark.slow
def test_a_file_that_is_no_certificate_is_named(serve):
    status, said = serve("--rules", "r.yaml", "--tls-cert", "r.yaml", "--tls-key", "r.yaml")
    assert status == 1 and "--tls-cert r.yaml" in said


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.slow
def test_tls_serves_only_clients_with_a_certificate(tmp_path, redis_url):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    known, anonymous = (ssl.create_default_context(cafile=cert) for _ in range(2))
    known.load_cert_chain(cert, key)
    flags = ("--redis", redis_url, "--namespace", "tls", "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert)
    with Service(RULES, *flags, tls=known) as service:
        assert service.score(amount=101)["decision"] == "block"
        for url in (service.url, service.url.replace("https", "http")):
            with pytest.raises(httpx.TransportError):
                httpx.get(f"{url}/healthz", verify=anonymous, trust_env=False)
