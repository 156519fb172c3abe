"""`velocheck export` reads the archive, and its cursor carries on when the archive is turned on or restored."""

import asyncio
import json
import sqlite3
import subprocess
from contextlib import asynccontextmanager, closing

import pytest

from support import service
from support.archives import archived_rules, archiving, forget, settled
from support.engines import namespace, payment, rules, running
from support.redis_servers import eventually
from support.service import VELOCHECK, Service, environment, velocheck
from velocheck.archive import schema
from velocheck.archive.database import Database
from velocheck.archive.entries import short_id_of
from velocheck.archive.retention import add_week
from velocheck.archive.scan import open_scan
from velocheck.archive.statements import get_state, insert_many, set_state, upsert
from velocheck.engine import open_decisions
from velocheck.export import ExportError, archived, copy_log, copying, cursor, json_lines, open_output
from velocheck.export.archived import copy_archive
from velocheck.export.asking import open_namespace

RULES = "version: 1\nsettings: {deadline: 10s%s}\nrules: [{id: large, when: amount > 1000, action: block}]\n"
KEEP = ", keep_archive: 400d"


def ids_in(out):
    if out.suffix == ".jsonl":
        return [json.loads(line)["id"] for line in out.read_bytes().splitlines()]
    import pyarrow.parquet

    return pyarrow.parquet.read_table(out)["id"].to_pylist()


class Stores:
    """Real records, which the test itself puts in the archive, so that it can choose their order and their `seq`."""

    def __init__(self, engine, url, name, database):
        self.engine = engine
        self.url = url
        self.name = name
        self.database = database
        self.ids = []

    async def score(self, count):
        answers = await self.engine.score_many([payment() for _ in range(count)])
        await self.engine.drain()
        self.ids += [answer.id for answer in answers]
        await asyncio.sleep(0.002)
        return self.ids[-count:]

    async def archive(self, ids, as_intake=False):
        """The journal's entries lie at the time of their copying, and an intake's at the time of their arrival."""
        payments = [await self.engine.decisions.payment(each) for each in ids]
        now_us = (await self.engine._state.journal.state()).now_us
        with closing(Database(self.database, writer=True)) as opened, opened.writing() as connection:
            rows = []
            seq = get_state(connection, "seq") or 0
            for each in payments:
                seq = max(seq + 1, each.record.arrived_us if as_intake else now_us)
                add_week(connection, seq // schema.WEEK_US)
                rows.append((seq, each.claim.timestamp, short_id_of(None, each.claim.id), 0, each.record.stored, None))
            made_by = payments[0].made_by
            upsert(connection, schema.rulesets, [{"id": made_by.id, "description": made_by.encode()}])
            insert_many(connection, schema.entries, rows)
            set_state(connection, "seq", seq)
            if as_intake:
                set_state(connection, "taken in", [*(get_state(connection, "taken in") or []), [rows[0][0], seq]])
                set_state(connection, "intake", None)
        return seq

    def restore(self, seq):
        """Goes back to this entry, with an intake under way."""
        with closing(Database(self.database, writer=True)) as opened, opened.writing() as connection:
            connection.execute(schema.entries.delete().where(schema.entries.c.seq > seq))
            set_state(connection, "seq", seq)
            set_state(connection, "taken in", [one for one in get_state(connection, "taken in") or [] if one[1] <= seq])
            set_state(connection, "intake", {"under way": True})

    async def export_log(self, out):
        async with open_decisions(self.url, self.name) as decisions:
            with open_output(out, self.name) as output:
                return await copy_log(decisions, output, False, asyncio.Event())

    async def export(self, out, stop=None, asks_redis=False):
        with open_scan(self.database) as scan, open_output(out, self.name) as output:
            logged = None
            if asks_redis:
                async with open_namespace(self.url, self.name) as asked:
                    logged = await asked.logged(output.place.cursor)
            return await copy_archive(scan, output, stop is not None, stop or asyncio.Event(), logged)


@asynccontextmanager
async def stores_of(url, database):
    name = namespace()
    with closing(Database(database, writer=True)) as opened:
        opened.prepare(name)
    async with running(rules(), url, name) as engine:
        yield Stores(engine, url, name, database)


def as_release_2_left_it(out):
    path = out.with_name(f"{out.name}.cursor")
    saved = json.loads(path.read_text())
    path.write_text(json.dumps(saved | {"cursor": str(saved["cursor"]["after"])}))


@pytest.mark.parametrize(
    ("evidence", "name"),
    [("cursor", "d.jsonl"), ("log", "d.jsonl"), ("output", "d.jsonl"), ("output", "d.parquet")],
)
@pytest.mark.parametrize("as_intake", [True, False])
async def test_a_place_in_the_log_carries_on_in_the_archive(
    redis_url, tmp_path, monkeypatch, evidence, name, as_intake
):
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow", reason="needs the parquet extra")
    monkeypatch.setattr(json_lines, "_BLOCK", 1000)
    out = tmp_path / name
    async with stores_of(redis_url, f"sqlite:///{tmp_path}/a.db") as stores:
        await stores.score(5)
        await stores.export_log(out)
        await stores.score(30)
        # It stops in the middle of what one call logged, so the rows on both sides have the same time.
        async with open_decisions(redis_url, stores.name) as decisions:
            with open_output(out, stores.name) as output, monkeypatch.context() as patch:
                stop = asyncio.Event()
                add = output.add
                patch.setattr(copying, "PAGE", 11)
                patch.setattr(output, "add", lambda *page: (add(*page), stop.set()))
                await copy_log(decisions, output, False, stop)
        assert len(ids_in(out)) == 16
        if evidence != "cursor":
            as_release_2_left_it(out)
        moved = [] if evidence == "output" else ids_in(out.rename(tmp_path / "moved.jsonl"))
        await stores.archive(stores.ids, as_intake)
        assert (await stores.export(out, asks_redis=evidence == "log")).gaps == 0
        await stores.archive(await stores.score(3))
        await stores.export(out)
        assert moved + ids_in(out) == stores.ids
        with pytest.raises(ExportError, match="a place in an archive"):
            await stores.export_log(out)


async def test_it_says_so_when_only_the_time_of_a_place_in_the_log_is_known(redis_url, tmp_path):
    out = tmp_path / "d.jsonl"
    async with stores_of(redis_url, f"sqlite:///{tmp_path}/a.db") as stores:
        await stores.score(5)
        await stores.export_log(out)
        as_release_2_left_it(out)
        out.unlink()
        later = await stores.score(3)
        await stores.archive(stores.ids, as_intake=True)
        assert ((await stores.export(out)).gaps, ids_in(out)) == (1, later)


@pytest.mark.parametrize("kept_rows", [20_000, 15])
async def test_a_cursor_carries_on_after_each_restore(redis_url, database, tmp_path, monkeypatch, kept_rows):
    monkeypatch.setattr(archived, "PAGE", 4)
    monkeypatch.setattr(cursor, "KEPT_ROWS", kept_rows)
    out = tmp_path / "d.jsonl"
    async with stores_of(redis_url, database) as stores:
        copied = await stores.archive(await stores.score(10))
        for _ in range(2):
            await stores.archive(await stores.score(30))
            slow = await stores.score(1)
            await stores.archive(await stores.score(3))
            await stores.export(out)
            await stores.archive(slow + await stores.score(5))
            stores.restore(copied)
            await stores.archive(stores.ids[10:], as_intake=True)
            await stores.archive(await stores.score(2))
            assert (await stores.export(out)).rows == 8
            assert sorted(ids_in(out)) == sorted(stores.ids)


async def test_a_seq_of_release_2_carries_on_through_a_restore(redis_url, tmp_path):
    out = tmp_path / "d.jsonl"
    async with stores_of(redis_url, f"sqlite:///{tmp_path}/a.db") as stores:
        copied = await stores.archive(await stores.score(3))
        await stores.archive(await stores.score(3))
        await stores.export(out)
        as_release_2_left_it(out)
        await asyncio.sleep(0.002)
        await stores.score(3)
        stores.restore(copied)
        await stores.archive(stores.ids[3:], as_intake=True)
        await stores.export(out)
        assert ids_in(out) == stores.ids


async def test_what_an_intake_adds_to_an_archive_that_lost_nothing_is_new_however_old(redis_url, tmp_path, monkeypatch):
    monkeypatch.setattr(archived, "PAGE", 2)
    monkeypatch.setattr(cursor, "KEPT_ROWS", 2)
    out = tmp_path / "d.jsonl"
    async with stores_of(redis_url, f"sqlite:///{tmp_path}/a.db") as stores:
        await stores.archive(await stores.score(3))
        left_out = await stores.score(3)
        await stores.archive(await stores.score(9))
        await stores.export(out)
        await stores.archive(left_out, as_intake=True)
        await stores.export(out)
        assert sorted(ids_in(out)) == sorted(stores.ids)


async def test_following_waits_out_an_intake_and_a_single_run_gives_up(redis_url, database, tmp_path, monkeypatch):
    monkeypatch.setattr(archived, "POLL_S", 0.01)
    monkeypatch.setattr(archived, "INTAKE_PATIENCE_S", 0.05)
    out = tmp_path / "d.jsonl"
    stop = asyncio.Event()

    async def has_all():
        return out.exists() and len(ids_in(out)) >= len(stores.ids)

    async with stores_of(redis_url, database) as stores:
        following = asyncio.create_task(stores.export(out, stop))
        copied = await stores.archive(await stores.score(3))
        await stores.archive(await stores.score(3))
        await eventually(has_all)
        stores.restore(copied)
        with pytest.raises(ExportError, match="still taking in"):
            await stores.export(tmp_path / "other.jsonl")
        await stores.score(3)
        await stores.archive(stores.ids[3:], as_intake=True)
        await eventually(has_all)
        stop.set()
        await following
    assert ids_in(out) == stores.ids


@pytest.mark.slow
async def test_decisions_come_from_the_archive_and_redis_alone_is_refused(redis_url, tmp_path):
    database = f"sqlite:///{tmp_path}/a.db"
    async with archiving(archived_rules(), redis_url, database) as engine:
        await engine.score(payment(id="old"))
        await forget(engine, "old")

        def export(name, *flags):
            return asyncio.to_thread(velocheck, "export", tmp_path / name, "--namespace", engine.namespace, *flags)

        refused = await export("refused.jsonl", "--redis", redis_url)
        assert (refused.returncode, "has an archive" in refused.stderr) == (1, True)
        assert not list(tmp_path.glob("refused*"))
        assert (await export("log.jsonl", "--redis", redis_url, "--archive", "none")).returncode == 0
        assert (await export("d.jsonl", "--redis", f"unix://{tmp_path}/away", "--archive", database)).returncode == 0
    assert (ids_in(tmp_path / "log.jsonl"), ids_in(tmp_path / "d.jsonl")) == ([], ["old"])


@pytest.mark.slow
def test_following_a_folder_moves_to_its_archive_when_that_is_turned_on(tmp_path):
    out = tmp_path / "d.jsonl"
    data = tmp_path / "data"
    scored = []
    with Service(RULES % "", "--data", data) as server:

        def score_and_wait():
            scored.append(server.score()["id"])
            service.eventually(lambda: out.exists() and scored[-1] in out.read_text())

        with subprocess.Popen([*VELOCHECK, "export", out, "--data", data, "--follow"], env=environment()) as follower:
            try:
                score_and_wait()
                (server.folder / "rules.yaml").write_text(RULES % KEEP)
                service.eventually(lambda: '"archive"' in out.with_name("d.jsonl.cursor").read_text())
                score_and_wait()
            finally:
                follower.kill()
        scored.append(server.score()["id"])
        assert velocheck("export", out, "--data", data).returncode == 0
        assert ids_in(out) == scored
        scored.append(server.score()["id"])
    assert velocheck("export", out, "--data", data).returncode == 0
    assert ids_in(out) == scored


@pytest.mark.parametrize("what", ["decisions", "reports"])
@pytest.mark.slow
async def test_a_cursor_carries_on_once_the_follower_has_mended_a_restored_archive(redis_url, tmp_path, what):
    database = f"sqlite:///{tmp_path}/a.db"
    out = tmp_path / "d.jsonl"
    name = namespace()
    sent = []

    async def serve_for(count):
        async with archiving(archived_rules(), redis_url, database, name) as engine:
            for _ in range(count):
                sent.append((await engine.score(payment())).id)
                await engine.feedback({"id": sent[-1], "fraud": True}, "desk")
            await settled(engine)

    def copy(source, target):
        with closing(sqlite3.connect(tmp_path / source)) as one, closing(sqlite3.connect(tmp_path / target)) as other:
            one.backup(other)

    async def export():
        with open_scan(database) as scan, open_output(out, name, what) as output:
            await copy_archive(scan, output, False, asyncio.Event())

    await serve_for(3)
    copy("a.db", "copy.db")
    await serve_for(3)
    await export()
    await serve_for(3)
    copy("copy.db", "a.db")
    await serve_for(3)
    await export()
    assert sorted(ids_in(out)) == sorted(sent)
