"""The ways to back up and restore that docs/operations.md gives."""

import shutil
import subprocess

import pytest

from support.redis_servers import wait_until_in_file
from velocheck_state.embedded import EmbeddedRedis


def copy_of_the_log(server, data, restored):
    wait_until_in_file(server)
    shutil.copytree(data / "appendonlydir", restored / "appendonlydir")


def snapshot(server, data, restored):
    if (cli := shutil.which("redis-cli") or shutil.which("valkey-cli")) is None:
        pytest.skip("needs redis-cli or valkey-cli")
    restored.mkdir()
    command = [cli, "-s", server.url.removeprefix("unix://"), "--rdb", restored / "appendonly.aof"]
    subprocess.run(command, check=True, capture_output=True, timeout=60)


@pytest.mark.parametrize("back_up", [copy_of_the_log, snapshot])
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
