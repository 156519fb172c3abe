"""The run's archive: how to harm its database, and how it is read and rebuilt from at the end."""

import asyncio
import sqlite3
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from velocheck.answers import Decision, from_json
from velocheck_loadtest.chaos.ledger import Ledger
from velocheck_loadtest.chaos.plan import Plan
from velocheck_loadtest.postgres import Postgres
from velocheck_loadtest.processes import RunError, child, free_ports


class Archive:
    def __init__(self, plan: Plan, folder: Path, cleanup: ExitStack) -> None:
        self._plan, self._folder, self._file = plan, folder, folder / "archive.sqlite"
        self.postgres = cleanup.enter_context(Postgres(*free_ports(1))) if plan.archive == "postgresql" else None
        self.url = self.postgres.new_database() if self.postgres else f"sqlite:///{self._file}"

    async def freeze(self, seconds: float) -> None:
        """SQLite has no server, so its write lock is held instead."""
        if self.postgres:
            self.postgres.freeze()
            await asyncio.sleep(seconds)
            self.postgres.thaw()
            return
        with closing(sqlite3.connect(self._file, timeout=60, isolation_level=None, check_same_thread=False)) as lock:
            await asyncio.to_thread(lock.execute, "BEGIN IMMEDIATE")
            await asyncio.sleep(seconds)

    async def read_into(self, ledger: Ledger) -> None:
        for row in await self._export("archived"):
            ledger.archived(Decision(**row))
        for row in await self._export("reports"):
            ledger.tally["reports archived"] += 1
            ledger.archived_reports[row["id"], "fraud" if "fraud" in row["facts"] else "declined"] += 1

    async def rebuild(self, rules: Path, redis_url: str, namespace: str) -> None:
        await asyncio.to_thread(self._run, "backfill", "--rules", rules, "--redis", redis_url, "--namespace", namespace)

    async def _export(self, what: str) -> list[Any]:
        file = self._folder / f"{what}.jsonl"
        await asyncio.to_thread(self._run, "export", file, "--what", what)
        return list(map(from_json, file.read_bytes().splitlines()))

    def _run(self, *arguments: object) -> None:
        command = [*self._plan.velocheck, *arguments, "--archive", self.url]
        with child(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            said, _ = process.communicate()
        if process.returncode:
            raise RunError(f"{arguments[0]} failed:\n{said.decode(errors='replace')[-2000:]}")
