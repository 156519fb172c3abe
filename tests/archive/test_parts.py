"""A cluster's journal has a part on each primary, and the archive has it as if it were one."""

import asyncio
import shutil
from contextlib import AsyncExitStack, asynccontextmanager, closing

import pytest

from support.archives import archived_rules, archiving, reading, rows_of, settled
from support.copies import copy_of_archive, copy_of_redis
from support.crashes import die_after_counting
from support.engines import namespace, payment
from support.links import linked
from support.outages import until
from support.redis_servers import FLAVOURS, RedisCluster, eventually
from velocheck.archive.schema import Kind
from velocheck.follower import merging, turns
from velocheck.follower.follower import Follower
from velocheck.records.codec import read_final
from velocheck.records.notes import ErasureNote, ListNote, ReportNote, read_note
from velocheck_state import HEAD, Keys, State, id_digest, parse_record
from velocheck_state.link import slot_of

RULESET = archived_rules(
    "{n: {agg: count, by: card_id, window: 1h}}",
    "[{id: listed, when: card_id in frozen, action: block}]",
    "lists: {frozen: {managed: true}}",
)


@pytest.fixture
def archive(tmp_path):
    return f"sqlite:///{tmp_path}/archive.sqlite"


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(merging, "BATCH_ITEMS", 4)
    monkeypatch.setattr(merging, "_ENTRIES_IN_A_CALL", 2)
    monkeypatch.setattr(merging, "_FEWEST_IN_A_CALL", 2)


@asynccontextmanager
async def stepped(url, archive, name):
    """A follower that copies only when it is told to."""
    async with linked(url) as link:
        with closing(Follower(archive, State(link, Keys(name)), RULESET)) as follower:
            await follower.prepare()
            await follower._mending.settle()
            yield follower._mending


async def copy_all(mending):
    while (await mending.copy()).has_more:
        pass


def archived(archive):
    """What the archive has, in order, but for the servers' notes of their rules."""
    found = []
    for row in sorted(rows_of(archive), key=lambda row: row.seq):
        if row.kind < Kind.REPORT:
            found.append(read_final(parse_record(b"", row.content))[0].id)
        elif isinstance(note := read_note(row.content), ReportNote):
            found.append(f"report on {note.id}")
        elif isinstance(note, ListNote):
            found.append(f"listing of {note.entry}")
        elif isinstance(note, ErasureNote):
            found.append("erasure")
    return found


async def pay(engine, count):
    answers = await engine.score_many([payment(None, card_id=f"c{at}") for at in range(count)])
    await engine.drain()
    assert not any(answer.degraded for answer in answers)
    return [answer.id for answer in answers]


async def pay_and_report(engine, rounds):
    expected = []
    for at in range(rounds):
        answer = await engine.score(payment(None, card_id=f"c{at}"))
        await engine.drain()
        await engine.feedback({"id": answer.id, "fraud": True})
        await engine.lists.put("frozen", f"c{at}")
        expected += [answer.id, f"report on {answer.id}", f"listing of c{at}"]
    return expected


def owner_of(cluster, engine, payment_id):
    return cluster.owner(slot_of(engine._state.keys.record(id_digest(None, payment_id))))


def apart_from_the_head(cluster, engine):
    head = cluster.owner(slot_of(engine._state.keys.journal))
    return next(node for node in cluster.nodes if node is not head)


async def test_each_primary_journals_its_own_records(cluster, archive):
    async with reading(RULESET, cluster.url, archive, namespace()) as engine:
        ids = await pay(engine, 60)
        parts = (await engine._state.journal.state()).parts
        assert parts.pop(HEAD).count == 0
        counts = {cluster.owner(slot_of(name)): part.count for name, part in parts.items()}
        owners = [owner_of(cluster, engine, each) for each in ids]
        assert counts == {node: owners.count(node) for node in cluster.nodes}


async def test_the_call_that_makes_a_record_final_is_the_last_that_its_worker_need_make(cluster, archive):
    name = namespace()
    async with stepped(cluster.url, archive, name) as follower, reading(RULESET, cluster.url, archive, name) as engine:
        ids = await pay(engine, 1)
        finish = engine._state.store.finish

        def finish_and_die(*arguments):
            call = finish(*arguments)
            engine.link.flush()
            call.get_loop().call_soon(call.cancel)
            return call

        engine._state.store.finish = finish_and_die
        ids.append((await engine.score(payment(None))).id)
        await eventually(lambda: engine._state.records.get_if_final(Keys(name).record(id_digest(None, ids[-1]))))
        await copy_all(follower)
        assert archived(archive) == ids


@pytest.mark.parametrize("is_backlog", [False, True])
async def test_notes_keep_their_places_among_the_payments(cluster, archive, request, is_backlog):
    if is_backlog:
        request.getfixturevalue("small_batches")
    name = namespace()
    async with stepped(cluster.url, archive, name) as follower, reading(RULESET, cluster.url, archive, name) as engine:
        expected = await pay_and_report(engine, 15)
        await copy_all(follower)
    found = archived(archive)
    # A backlog is cut to the millisecond, so there a note may follow the payment that came just after it.
    assert_ordered(found, expected)
    assert is_backlog or found == expected


def assert_ordered(found, expected):
    assert sorted(found) == sorted(expected)
    assert [each for each in found if " " in each] == [each for each in expected if " " in each]
    for at, each in enumerate(expected):
        if " " in each:
            assert set(expected[:at]) <= set(found[: found.index(each)])


@pytest.mark.slow
async def test_they_do_so_whatever_the_primaries_clocks_say(tmp_path, archive, small_batches):
    if not shutil.which("faketime"):
        pytest.skip("faketime is not installed")
    name = namespace()
    with RedisCluster(tmp_path / "cluster", clocks=("+20s", "-20s")) as cluster:
        async with stepped(cluster.url, archive, name) as follower, reading(RULESET, cluster.url, archive, name) as up:
            expected = await pay_and_report(up, 15)
            assert any(part.ahead_us for part in (await up._state.journal.state()).parts.values())
            await copy_all(follower)
    assert_ordered(archived(archive), expected)


async def test_notes_wait_for_a_part_that_is_away_and_other_payments_do_not(cluster, archive):
    name = namespace()
    async with stepped(cluster.url, archive, name) as follower, reading(RULESET, cluster.url, archive, name) as engine:
        expected = await pay_and_report(engine, 20)
        away = apart_from_the_head(cluster, engine)
        elsewhere = [each for each in expected[::3] if owner_of(cluster, engine, each) is not away]
        away.admin("ACL", "SETUSER", "default", "-@scripting")
        try:
            await copy_all(follower)
            assert archived(archive) == elsewhere
            assert not await follower.drain()
        finally:
            away.admin("ACL", "SETUSER", "default", "+@all")
        assert await follower.drain()
    assert_ordered(archived(archive), expected)


async def test_an_erasure_covers_the_payments_of_every_part_and_one_that_was_left_pending(
    cluster, archive, small_batches
):
    name = namespace()
    async with reading(RULESET, cluster.url, archive, name) as engine:
        await engine.score_many([payment(None, card_id="gone") for _ in range(30)])
        await die_after_counting(engine, payment(None, card_id="gone"))
        erasing = asyncio.create_task(engine.erase("card_id", "gone"))
        async with stepped(cluster.url, archive, name), archiving(RULESET, cluster.url, archive, name):
            erased = await erasing
    assert (erased.events, erased.finished) == (31, True)


@pytest.mark.parametrize("shape", ["node", "cluster"])
async def test_followers_decode_different_batches_side_by_side(
    shared_redis, database, small_batches, monkeypatch, shape
):
    monkeypatch.setattr(turns, "PATIENCE_S", 60)
    url = shared_redis("valkey", shape).url
    name = namespace()
    async with AsyncExitStack() as stack:
        followers = [await stack.enter_async_context(stepped(url, database, name)) for _ in range(3)]
        engine = await stack.enter_async_context(reading(RULESET, url, database, name))
        expected = await pay_and_report(engine, 20)
        decoded = []
        all_decode = asyncio.Event()

        def watched(decode):
            async def decode_with_the_others(stored, *rest):
                decoded.append(stored)
                if len(decoded) == len(followers):
                    all_decode.set()
                await all_decode.wait()
                return await decode(stored, *rest)

            return decode_with_the_others

        await followers[0].copy()
        waiting = await engine._state.journal.state()
        for follower in followers:
            follower.decoder.decode = watched(follower.decoder.decode)
        await asyncio.gather(*map(copy_all, followers))
    assert sum(map(len, decoded)) == waiting.count - waiting.copied
    assert_ordered(archived(database), expected)


async def test_a_batch_whose_follower_died_is_taken_again(cluster, archive, small_batches, monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE_S", 0.2)
    name = namespace()
    async with stepped(cluster.url, archive, name) as doomed, stepped(cluster.url, archive, name) as other:
        async with reading(RULESET, cluster.url, archive, name) as engine:
            expected = await pay_and_report(engine, 10)

        async def die(*_):
            raise asyncio.CancelledError

        doomed.decoder.decode = die
        with pytest.raises(asyncio.CancelledError):
            await doomed.copy()
        await eventually(other.drain)
    assert_ordered(archived(archive), expected)


async def test_an_archive_that_lacks_only_payments_takes_them_in(cluster, archive, tmp_path):
    """The head has not moved since the copy was made, so only the other parts can tell."""
    name = namespace()
    async with stepped(cluster.url, archive, name) as follower, reading(RULESET, cluster.url, archive, name) as engine:
        ids = await pay(engine, 10)
        await copy_all(follower)
        put_back = copy_of_archive(archive, tmp_path)
        ids += await pay(engine, 20)
        await copy_all(follower)
    put_back()
    assert len(archived(archive)) == 10
    async with stepped(cluster.url, archive, name) as follower:
        while (await follower.copy()).has_more | await follower.mend():
            pass
    assert sorted(archived(archive)) == sorted(ids)


@pytest.mark.parametrize("loss", ["flush", "put back"])
async def test_a_part_that_goes_back_and_grows_again_is_copied_whole_and_once(cluster, archive, loss):
    name = namespace()
    async with stepped(cluster.url, archive, name) as follower, reading(RULESET, cluster.url, archive, name) as engine:
        ids = await pay(engine, 30)
        await copy_all(follower)
        ids += await pay(engine, 30)
        primary = apart_from_the_head(cluster, engine)
        harm = copy_of_redis(primary) if loss == "put back" else lambda: primary.admin("FLUSHALL")
        ids += await pay(engine, 30)
        await copy_all(follower)
        harm()
        ids += await pay(engine, 90)
        while (await follower.copy()).has_more | await follower.mend():
            pass
        assert sorted(archived(archive)) == sorted(ids)
        assert all(await engine._state.records.get_final([Keys(name).record(id_digest(None, each)) for each in ids]))


async def test_a_primary_that_loses_only_the_batch_that_is_being_written_gets_it_back(cluster, archive):
    """Its beacon has lost nothing, since it is raised after each batch."""
    name = namespace()
    async with stepped(cluster.url, archive, name) as follower, reading(RULESET, cluster.url, archive, name) as engine:
        await pay(engine, 30)
        await copy_all(follower)
        harms = [copy_of_redis(apart_from_the_head(cluster, engine))]
        ids = await pay(engine, 60)
        write = follower._copier._writer.write

        def write_after_the_loss(*arguments):
            while harms:
                harms.pop()()
            return write(*arguments)

        follower._copier._writer.write = write_after_the_loss
        while (await follower.copy()).has_more | await follower.mend():
            pass
        assert all(await engine._state.records.get_final([Keys(name).record(id_digest(None, each)) for each in ids]))


@pytest.mark.slow
@pytest.mark.parametrize("flavour", FLAVOURS)
async def test_payments_go_on_while_the_slots_of_parts_move(tmp_path, archive, flavour):
    """The first primary is left without a part twice, and its journal's entries move while they wait."""
    with RedisCluster(tmp_path / "cluster", flavour) as cluster:
        async with archiving(RULESET, cluster.url, archive) as engine:
            ids = await pay(engine, 30)
            parts = engine._state.parts
            for _ in range(2):
                slot = next(slot for slot in map(slot_of, parts.names) if cluster.owner(slot) is cluster.nodes[0])
                paying = []
                for _ in cluster.migration(slot):
                    paying.append(asyncio.create_task(pay(engine, 10)))
                    await asyncio.wait(paying, timeout=0.05)
                ids += [each for some in await asyncio.gather(*paying) for each in some]
                ids += await pay(engine, 30)
            await settled(engine)
            await until(lambda: len(archived(archive)) >= len(ids))
            assert len(parts.names) >= 5
    assert sorted(archived(archive)) == sorted(ids)


@pytest.mark.slow
async def test_a_primary_that_is_added_gets_a_part(tmp_path, archive):
    with RedisCluster(tmp_path / "cluster", spare=True) as cluster:
        async with archiving(RULESET, cluster.url, archive) as engine:
            ids = await pay(engine, 10)
            body = payment(None)
            added = cluster.nodes[-1]
            for _ in cluster.migration(slot_of(engine._state.keys.record(id_digest(None, body["id"]))), added):
                pass
            assert not (await engine.score(body)).degraded
            await settled(engine)
            assert added.admin("KEYS", engine.prefix + b"journal:*")
    assert sorted(archived(archive)) == sorted([*ids, body["id"]])
