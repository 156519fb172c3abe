import asyncio
import json
import subprocess
from decimal import Decimal

import pytest
import redis

from support.service import VELOCHECK, Service, environment, eventually, fresh, payment, velocheck
from velocheck.engine import Decisions, open_decisions, open_engine
from velocheck.export import ExportError, copy_log, open_output
from velocheck.export.place import Place
from velocheck_rules import load_sources

RULES = """
version: 1
settings: {deadline: 10s}
features:
  spent: {agg: sum, of: amount, by: card_id, window: 5m}
rules:
  - {id: large, when: amount > 1000, score: 0.5, reason: "large"}
"""


class Crash(Exception):
    pass


class Log:
    def __init__(self, url, folder):
        self.url, self.folder, self.namespace, self.ids = url, folder, fresh(), []

    async def score(self, count, **fields):
        bodies = [payment(**fields) for _ in range(count)]
        async with open_engine(load_sources({"r.yaml": RULES}, self.folder), self.url, namespace=self.namespace) as up:
            self.ids += [answer.id for answer in await up.score_many(bodies)]

    async def export(self, out):
        async with open_decisions(self.url, self.namespace) as decisions:
            with open_output(out, self.namespace) as output:
                return await copy_log(decisions, output, False, asyncio.Event())


@pytest.fixture
def log(redis_url, tmp_path):
    return Log(redis_url, tmp_path)


@pytest.fixture(params=["jsonl", "parquet"])
def out(request, tmp_path):
    if request.param == "parquet":
        pytest.importorskip("pyarrow", reason="needs the parquet extra")
    return tmp_path / f"decisions.{request.param}"


def rows(out):
    if out.suffix == ".jsonl":
        return [json.loads(line, parse_float=Decimal) for line in out.read_bytes().splitlines()]
    import pyarrow.parquet

    return pyarrow.parquet.read_table(out).to_pylist()


def ids(out):
    return [row["id"] for row in rows(out)]


async def test_each_run_adds_only_what_is_new(log, out):
    added = []
    for count in (0, 1100, 0, 3):
        await log.score(count)
        added.append(await log.export(out))
    assert [(totals.rows, totals.gaps) for totals in added] == [(0, 0), (1100, 0), (0, 0), (3, 0)]
    assert ids(out) == log.ids


async def test_a_cluster_exports_every_decision_once(any_redis_url, tmp_path):
    log, out = Log(any_redis_url, tmp_path), tmp_path / "d.jsonl"
    for _ in range(2):
        await log.score(40)
        await log.export(out)
    assert sorted(ids(out)) == sorted(log.ids)


async def test_a_run_ends_though_traffic_does_not(log, tmp_path, monkeypatch):
    after = Decisions.after

    async def after_more_traffic(*args):
        await log.score(1)
        assert len(log.ids) < 20
        return await after(*args)

    monkeypatch.setattr(Decisions, "after", after_more_traffic)
    assert (await log.export(tmp_path / "d.jsonl")).rows > 0


async def test_a_row_keeps_every_digit(log, out):
    amount = Decimal("99999999999999.9999")
    await log.score(1, amount=amount, card_id="a\nb\u2028")
    await log.export(out)
    (row,) = rows(out)
    if out.suffix == ".parquet":
        assert (row["amount"], row["card_id"]) == (amount, "a\nb\u2028")
        row |= {name: json.loads(row[name], parse_float=Decimal) for name in ("transaction", "features", "facts")}
    assert (row["transaction"]["amount"], row["features"], row["label"]) == (amount, {"spent": amount}, None)
    assert row["rules"] == [{"id": "large", "action": None, "score": Decimal("0.5"), "reason": "large"}]


async def test_parquet_tells_a_payment_with_no_label_from_one_found_fine(log, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet", reason="needs the parquet extra")
    out = tmp_path / "d.parquet"
    await log.score(1)
    await log.export(out)
    (old,) = out.iterdir()
    parquet.write_table(parquet.read_table(old).drop_columns("label"), old)  # As release 2 wrote it.
    await log.score(3)
    async with open_engine(load_sources({"r.yaml": RULES}, tmp_path), log.url, namespace=log.namespace) as engine:
        await engine.feedback({"id": log.ids[1], "fraud": True})
        await engine.feedback({"id": log.ids[2], "fraud": False})
    await log.export(out)
    assert [json.loads(row["facts"])["fraud"] for row in rows(out)] == [None, True, False, None]
    newest = parquet.read_schema(max(out.iterdir()))
    assert parquet.read_table(out, schema=newest)["label"].to_pylist() == [None, "fraud", "fine", None]


async def test_a_crash_between_the_rows_and_the_cursor_doubles_nothing(log, out, monkeypatch):
    await log.score(2)
    await log.export(out)
    await log.score(3)
    save = Place.save

    def crash(place, cursor, written):
        if written > place.written:
            raise Crash
        save(place, cursor, written)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Place, "save", crash)
        await log.export(out)
    assert len(rows(out)) == 5
    await log.score(1)
    await log.export(out)
    assert ids(out) == log.ids


async def test_a_torn_line_is_mended_and_a_moved_file_starts_anew(log, tmp_path):
    out = tmp_path / "d.jsonl"
    await log.score(2)
    await log.export(out)
    out.write_bytes(out.read_bytes() + b'{"id": "to')
    await log.export(out)
    archived = out.rename(tmp_path / "old.jsonl")
    await log.score(1)
    await log.export(out)
    assert ids(archived) + ids(out) == log.ids


@pytest.mark.slow
async def test_it_says_when_the_log_has_expired_past_its_place(log, tmp_path):
    out = tmp_path / "d.jsonl"
    await log.score(1)
    await log.export(out)
    await log.score(2)
    with redis.Redis.from_url(log.url) as server:
        for key in server.scan_iter(f"*{log.namespace}*", 10_000):
            server.pexpireat(key, 1)
    await log.score(1)
    late, again = (velocheck("export", out, "--redis", log.url, "--namespace", log.namespace) for _ in range(2))
    assert (late.returncode, again.returncode) == (1, 0)
    assert "expired past this export's place" in late.stderr
    assert ids(out) == [log.ids[0], log.ids[-1]]


async def test_it_never_overwrites_what_is_not_its_own(log, tmp_path):
    out = tmp_path / "d.jsonl"
    out.write_text("mine\n")
    with pytest.raises(ExportError, match="choose another name"):
        await log.export(out)
    assert out.read_text() == "mine\n"
    out.unlink()
    await log.score(1)
    await log.export(out)
    with open_output(out, log.namespace), pytest.raises(ExportError, match="another export"):
        await log.export(out)
    with pytest.raises(ExportError, match="holds the namespace"):
        await Log(log.url, tmp_path).export(out)
    out.write_text("{}\n")
    with pytest.raises(ExportError, match="shorter"):
        await log.export(out)


@pytest.mark.slow
def test_follow_finds_the_embedded_server_and_survives_a_kill(tmp_path):
    out, data = tmp_path / "d.jsonl", tmp_path / "data"
    missing = velocheck("export", out, "--data", data)
    assert (missing.returncode, "there is no data folder" in missing.stderr, data.exists()) == (1, True, False)
    with Service(RULES, "--data", data) as service:
        with subprocess.Popen([*VELOCHECK, "export", out, "--data", data, "--follow"], env=environment()) as follower:
            try:
                scored = []
                for _ in range(2):
                    scored.append(service.score()["id"])
                    eventually(lambda: out.exists() and scored[-1] in out.read_text())
            finally:
                follower.kill()
        scored.append(service.score()["id"])
        assert rows(out)[0] == service.get(f"/v1/decisions/{scored[0]}")
    assert velocheck("export", out, "--data", data).returncode == 0
    assert ids(out) == scored


@pytest.mark.slow
def test_an_empty_folder_and_an_unused_namespace_are_refused(redis_url, tmp_path):
    empty = velocheck("export", tmp_path / "d.jsonl", "--data", tmp_path)
    assert empty.returncode == 1 and "holds no velocheck data" in empty.stderr
    unused = velocheck("export", tmp_path / "d.jsonl", "--redis", redis_url, "--namespace", fresh())
    assert unused.returncode == 1 and "has never been used" in unused.stderr
    assert not list(tmp_path.iterdir())


async def test_a_new_output_is_private_and_a_shared_one_stays_shared(log, out):
    def shared():
        return {bool(path.stat().st_mode & 0o040) for path in (out, *out.glob("*"))}

    await log.score(1)
    await log.export(out)
    assert shared() == {False}
    for path in (out, *out.glob("*")):
        path.chmod(0o750)
    await log.score(1)
    await log.export(out)
    assert (shared(), len(rows(out))) == ({True}, 2)
