"""The ways to back up and restore that docs/operations.md gives."""

import os
import shutil
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest
from redis import Redis

from support.redis_servers import FLAVOURS, binary_of, wait_until_in_file
from support.service import VELOCHECK, Service, environment, eventually, velocheck
from velocheck.secret import given_secrets, providing_secrets
from velocheck_state.embedded import EmbeddedRedis

RULES = """
settings: {deadline: 30s, keep_archive: 30d}
features: {n: {agg: count, by: card_id, window: 1h}}
rules: [{id: many, when: n > 100000, action: block}]
"""


def copy_of_the_log(server, data, restored):
    wait_until_in_file(server)
    shutil.copytree(data / "appendonlydir", restored / "appendonlydir")


def snapshot(server, data, restored):
    if (cli := shutil.which("redis-cli") or shutil.which("valkey-cli")) is None:
        pytest.skip("needs redis-cli or valkey-cli")
    restored.mkdir()
    command = [cli, "-s", server.url.removeprefix("unix://"), "--rdb", restored / "appendonly.aof"]
    subprocess.run(command, check=True, capture_output=True, timeout=60)


def command(server, data, restored):
    velocheck("backup", restored, "--data", data, check=True)


@pytest.mark.parametrize("back_up", [copy_of_the_log, snapshot, command])
async def test_a_backup_of_a_running_server_restores_windows_and_answers(tmp_path, audit, back_up):
    with EmbeddedRedis(tmp_path / "data") as server:
        async with audit.engine(server.url) as engine:
            await audit.send(engine, 250)
            back_up(server, tmp_path / "data", tmp_path / "restored")
            await audit.send(engine, 10)
    del audit.sent[250:]
    with EmbeddedRedis(tmp_path / "restored") as server:
        async with audit.engine(server.url) as engine:
            await audit.verify(engine)


@pytest.fixture
def stopped(tmp_path):
    with EmbeddedRedis(tmp_path / "data") as server, Redis.from_url(server.url) as redis:
        redis.set("kept", 1)
    return tmp_path / "data"


@pytest.mark.slow
def test_a_backup_under_traffic_holds_all_that_was_answered_and_the_servers_secret(tmp_path):
    copy = tmp_path / "copy"
    done = threading.Event()

    def keep_scoring():
        while not done.wait(0.01):
            service.score()

    with Service(RULES, env={"VELOCHECK_SECRET": "only-the-server-has-this"}) as service, ThreadPoolExecutor() as pool:
        answered = {service.score(card_id="c")["id"] for _ in range(20)}
        traffic = pool.submit(keep_scoring)
        made = velocheck("backup", copy, cwd=service.home)
        done.set()
        traffic.result()
        with providing_secrets(service.home / ".velocheck"):
            secrets = given_secrets()
    assert made.returncode == 0, made.stderr
    assert {path.name for path in copy.iterdir()} == {"appendonly.aof", "archive-default.sqlite", "secret"}
    assert not any(path.stat().st_mode & 0o077 for path in (copy, *copy.iterdir()))
    with providing_secrets(copy):
        assert given_secrets() == secrets
        assert b"only-the-server-has-this" in secrets
    with Service(RULES, "--data", copy) as service:
        assert {each["id"] for each in service.get("/v1/decisions", card_id="c")["decisions"]} == answered
        assert service.score(card_id="c")["features"] == {"n": 21}


@pytest.mark.slow
def test_a_backup_holds_a_payment_that_was_answered_degraded(tmp_path):
    copy = tmp_path / "copy"
    with Service(RULES, env={"VELOCHECK_FSYNC": ""}) as service:
        service.score(card_id="c")
        family = psutil.Process(service.process.pid).children()
        (redis,) = [child for child in family if child.name().endswith("-server")]
        redis.suspend()
        eventually(lambda: service.get("/v1/status")["degraded"])
        assert service.score(card_id="c")["degraded"]
        os.killpg(service.process.pid, signal.SIGKILL)
        with suppress(psutil.NoSuchProcess):  # It may have ended with its owner.
            redis.kill()
        velocheck("backup", copy, cwd=service.home, check=True)
    assert not any(path.stat().st_mode & 0o077 for path in copy.rglob("*"))
    with Service(RULES, "--data", copy) as service:
        eventually(lambda: len(service.get("/v1/decisions", card_id="c")["decisions"]) == 2)
        assert service.score(card_id="c")["features"] == {"n": 3}


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_a_stopped_store_is_copied_with_every_archive_and_what_is_in_their_logs(tmp_path, monkeypatch, flavour):
    monkeypatch.setenv("PATH", str(binary_of("redis").parent if flavour == "redis" else tmp_path))
    data = tmp_path / "a b?#%41"
    copy = tmp_path / "new" / "copy"
    large = os.urandom(3 << 20)
    with EmbeddedRedis(data) as server, Redis.from_url(server.url) as redis:
        redis.set("kept", large)
    names = ("archive-one.sqlite", "mine.db")
    with closing(sqlite3.connect(data / names[0])) as one, closing(sqlite3.connect(data / names[1])) as other:
        for archive in (one, other):
            archive.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (7)")
        velocheck("backup", copy, "--data", data, env={"VELOCHECK_SECRET": "s" * 16}, check=True)
    for name in names:
        with closing(sqlite3.connect(copy / name)) as archive:
            assert archive.execute("SELECT x FROM t").fetchall() == [(7,)]
    with EmbeddedRedis(copy) as server, Redis.from_url(server.url) as redis, providing_secrets(copy):
        assert redis.get("kept") == large
        assert given_secrets()[0] == b"s" * 16
    assert not list(data.glob("*.rdb"))


@pytest.mark.slow
def test_a_folder_that_holds_something_is_refused_and_an_empty_one_is_filled(stopped, tmp_path):
    copy = tmp_path / "copy"
    copy.mkdir()
    (copy / "mine").write_text("kept")
    for target in (copy, copy / "mine", stopped):
        refused = velocheck("backup", target, "--data", stopped)
        assert (refused.returncode, "already holds something" in refused.stderr) == (1, True)
    assert [path.read_text() for path in copy.iterdir()] == ["kept"]
    (copy / "mine").unlink()
    assert "has no archive" in velocheck("backup", copy, "--data", stopped, check=True).stderr
    assert (copy / "appendonly.aof").exists()


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--data", "data"], {}, "cannot copy the archive"),
        (["--data", "absent"], {}, "there is no embedded store in absent"),
        ([], {"VELOCHECK_REDIS": "unix://absent.sock"}, "only an embedded store"),
    ],
)
def test_a_backup_that_fails_leaves_nothing(stopped, tmp_path, flags, env, cause):
    (stopped / "archive-default.sqlite").write_text("damaged" * 1000)
    refused = velocheck("backup", "copy", *flags, env=env, cwd=tmp_path)
    assert (refused.returncode, cause in refused.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == [stopped]


@pytest.mark.parametrize("victim", ["backup", "redis"])
def test_a_backup_that_is_cut_short_leaves_nothing(stopped, tmp_path, victim):
    with EmbeddedRedis(stopped) as server, Redis.from_url(server.url) as redis:
        redis.config_set("rdb-key-save-delay", 20_000_000)
        backup = [*VELOCHECK, "backup", tmp_path / "copy", "--data", stopped]
        with subprocess.Popen(backup, env=environment()) as running:
            eventually(lambda: redis.info("persistence")["rdb_bgsave_in_progress"])
            os.kill(running.pid if victim == "backup" else server.pid, signal.SIGTERM)
        assert running.returncode == (143 if victim == "backup" else 1)
    assert list(tmp_path.iterdir()) == [stopped]
