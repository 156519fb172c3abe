"""What release 2 left in a cluster's one journal and one pending set is taken in."""

import pytest

from support.archives import archived_rules, archiving, settled
from support.earlier_releases import engine_of
from support.engines import namespace, payment, rules, running
from support.links import linked
from support.redis_servers import eventually
from velocheck.engine import Score
from velocheck_state import Keys, id_digest

PARTS = ("{n: {agg: count, by: card_id, window: 1h}}", "[{id: big, when: amount > 100, action: review}]")


@pytest.mark.parametrize("has_archive", [False, True])
async def test_each_answer_is_on_record_once(release, no_watch, shared_redis, tmp_path, has_archive):
    """Release 2 is refused some commands, so that it stops at each of its steps."""
    cluster = shared_redis("valkey", "cluster")
    name = namespace()
    keys = Keys(name)
    ruleset = archived_rules(*PARTS) if has_archive else rules(*PARTS)
    logged, unlogged, pending = ([payment(None, amount) for amount in (1, 500)] for _ in range(3))
    earlier = b"%b:{%b}" % (keys.pending, keys.log)
    async with linked(cluster.url) as link:
        if has_archive:  # Release 2 journals while this exists.
            await link.call("HSET", keys.journal + b":state", "began", 1)
            await link.call("PEXPIRE", keys.journal + b":state", 600_000)
        with engine_of(release(2), ruleset, cluster.url, name) as run_old:
            run_old(list(map(Score, logged)))
        for bodies, refused in ((unlogged, "-zscore"), (pending, "-getrange")):
            try:
                for node in cluster.nodes:
                    node.admin("ACL", "SETUSER", "default", refused)
                with engine_of(release(2), ruleset, cluster.url, name, is_killed=True) as run_old:
                    run_old(list(map(Score, bodies)))
                    if bodies is unlogged:
                        await eventually(lambda: are_final(link, keys, unlogged))
            finally:
                for node in cluster.nodes:
                    node.admin("ACL", "SETUSER", "default", "+@all")
        await link.call("ZREM", keys.reviews, keys.record(id_digest(None, unlogged[1]["id"]))[-20:])
        assert await link.call("ZCOUNT", earlier, 0, "+inf") == 4
        assert not await are_final(link, keys, pending[:1])
        if has_archive:
            assert await link.call("HGET", keys.journal + b":state", "count") == b"2"

    database = f"sqlite:///{tmp_path}/archive.sqlite"
    opening = archiving(ruleset, cluster.url, database, name) if has_archive else running(ruleset, cluster.url, name)
    async with opening as engine:
        await engine.upkeep.recovery.sweep(overdue_s=0)
        await settled(engine)
        bodies = [*logged, *unlogged, *pending]
        found = sorted((each.features["n"], each.id) for each in (await engine.decisions.search()).decisions)
        assert found == [(at, body["id"]) for at, body in enumerate(bodies, 1)]
        assert [each.id for each in (await engine.reviews.page()).decisions] == [body["id"] for body in bodies[1::2]]
        assert not await engine.link.call("EXISTS", earlier)
        if has_archive:  # An intake would have found them too, but only while Redis remembers them.
            assert sum(part.copied for part in (await engine._state.journal.state()).parts.values()) >= len(bodies)


async def are_final(link, keys, bodies):
    stored = [await link.call("GET", keys.record(id_digest(None, body["id"]))) for body in bodies]
    return all(each.startswith(b"F") for each in stored)
