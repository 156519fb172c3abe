"""Where a process gets the secrets that key the marks of erased values."""

import subprocess
import sys

import pytest

from support.service import Service, environment, fresh, velocheck
from velocheck.cli.attach import redis_url as attached
from velocheck.secret import SecretError, given_secrets, providing_secrets

RULES = "settings: {deadline: 30s}\nrules: [{id: big, when: amount > 100, action: block}]"
MINE = "a secret of my own"
SHARED = "shared through the stores"
RACER = """
import pathlib, sys
from velocheck.secret import given_secrets, providing_secrets
print(flush=True)
sys.stdin.read()
with providing_secrets(pathlib.Path(sys.argv[1])):
    print(given_secrets()[1].decode())
"""


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in ("VELOCHECK_SECRET", "VELOCHECK_DEFAULT_SECRET", "VELOCHECK_SECRET_FILE"):
        monkeypatch.delenv(name, raising=False)


def secrets_with(data):
    with providing_secrets(data):
        return given_secrets()


def test_a_command_gets_the_private_secret_that_the_server_made():
    with Service(RULES) as service:
        file = service.home / ".velocheck" / "secret"
        made = file.read_bytes().strip()
        assert (len(made), file.stat().st_mode & 0o777) == (64, 0o600)
        with attached(None, file.parent):
            assert given_secrets() == [made]
        assert SHARED not in service.log
    assert given_secrets() == []


def test_setting_the_variable_or_dropping_it_loses_no_secret_of_a_folder(tmp_path, monkeypatch):
    (made,) = secrets_with(tmp_path)
    monkeypatch.setenv("VELOCHECK_SECRET", MINE)
    assert secrets_with(tmp_path) == [MINE.encode(), made]
    monkeypatch.delenv("VELOCHECK_SECRET")
    assert secrets_with(tmp_path) == [made, MINE.encode()]


def test_the_secrets_of_compose_and_the_chart_come_after_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("VELOCHECK_SECRET_FILE", str(tmp_path / "kept"))
    (made,) = secrets_with(None)
    monkeypatch.setenv("VELOCHECK_SECRET", f"{MINE}, {'o' * 16},")
    monkeypatch.setenv("VELOCHECK_DEFAULT_SECRET", "d" * 16)
    assert secrets_with(None) == [MINE.encode(), b"o" * 16, b"d" * 16, made]
    assert (tmp_path / "kept").read_bytes() == made + b"\n"


def test_processes_that_start_together_make_one_secret_and_keep_each_others(tmp_path):
    own = [f"the secret of number {number}" for number in range(6)]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", RACER, tmp_path]
    racers = [subprocess.Popen(command, env=environment(VELOCHECK_SECRET=each), **options) for each in own]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    made = set()
    for racer in racers:
        with racer:
            made.add(racer.stdout.read().strip())
    assert len(made) == 1
    assert {each.decode() for each in secrets_with(tmp_path)} == {*made, *own}


def test_a_short_secret_is_refused_and_not_shown(tmp_path):
    refused = velocheck("backup", "copy", env={"VELOCHECK_SECRET": f"{MINE},fifteen-letters"}, cwd=tmp_path)
    assert refused.returncode == 1
    assert refused.stderr.startswith("error: VELOCHECK_SECRET has a secret of under 16 characters")
    assert "fifteen" not in refused.stderr


@pytest.mark.parametrize(("text", "cause"), [("", "holds no secret"), ("cut", "under 16")])
def test_a_damaged_file_is_refused_and_not_replaced(tmp_path, text, cause):
    (tmp_path / "secret").write_text(text)
    with pytest.raises(SecretError, match=cause):
        secrets_with(tmp_path)
    assert (tmp_path / "secret").read_text() == text


@pytest.mark.parametrize(("env", "times"), [({}, 1), ({"VELOCHECK_SECRET": MINE}, 0)])
@pytest.mark.slow
def test_a_server_on_an_outside_redis_says_once_that_it_has_no_secret(redis_url, env, times):
    with Service(RULES, "--redis", redis_url, "--namespace", fresh(), "--workers", 2, env=env) as service:
        assert service.log.count(SHARED) == times
        assert MINE not in service.log
        assert not (service.home / ".velocheck" / "secret").exists()


def test_so_does_a_command(redis_url, caplog):
    with attached(redis_url, None):
        assert caplog.text.count(SHARED) == 1
