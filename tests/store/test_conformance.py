"""What every store must do."""

import asyncio
from datetime import UTC, datetime
from functools import partial

import anyio
import pytest

from handoff_service.core.limits import Limits
from handoff_service.core.thread.items import Item, Kind
from handoff_service.core.thread.model import Thread
from handoff_service.core.thread.terms import query_hashes
from handoff_service.store import migrations, open_store
from handoff_service.store.database import Project
from handoff_service.store.migrations import MIGRATIONS, MIGRATIONS_TABLE
from handoff_service.store.tables import leases
from handoff_service.store.tables.records import RawRecord
from handoff_service.usecases.ingest.writer import ThreadWriter, packed
from tests.support.service import fails

pytestmark = pytest.mark.both_stores

NOW = datetime(2026, 1, 1, tzinfo=UTC)
ODD_TEXTS = ["\0", "a\0b", "a", "a\1b", "a\1\1b", "a\1\2b", "\1\0\2\1", "a ", "A", "é", "e\u0301", "日本🙂", "?$1'%\\"]
FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n WHERE i = 0"


@pytest.fixture
async def store(database):
    async with open_store(database) as opened:
        yield opened


async def add(store, thread_id, *items, tenant="t"):
    """Returns the thread's key."""
    items = [Item(Kind.USER_MESSAGE, item) if isinstance(item, str) else item for item in items]
    async with store.write() as tx:
        await tx.threads.create(tenant, Thread(thread_id), NOW)
        writer = ThreadWriter(tx, await tx.threads.lock(tenant, thread_id), Limits())
        rows = [packed(item, Limits()) for item in items]
        await writer.put_items([row._replace(item_id=f"i{writer.row.version}.{n}") for n, row in enumerate(rows)])
        await writer.finish()
        return writer.row.key


async def texts(store, key):
    async with store.read() as tx:
        positions = [head.position async for page in tx.items.all_rows(key) for head in page]
        return [item.text for item in (await tx.items.load(key, positions)).values()]


async def match(store, key, query, require_all=True, kinds=tuple(Kind), limit=10):
    async with store.read() as tx:
        index = tx.connection.text_index
        return await index.match(key, query_hashes(query), require_all=require_all, kinds=kinds, limit=limit)


async def test_what_is_written_is_there_after_reopening(database):
    async with open_store(database) as store:
        key = await add(store, "a", "one", "two")
    async with open_store(database) as store:
        await store.check()
        assert await texts(store, key) == ["one", "two"] and await match(store, key, "two") == [2]


async def test_a_write_that_fails_leaves_nothing(store):
    with pytest.raises(ZeroDivisionError):
        async with store.write() as tx:
            await tx.threads.create("t", Thread("a"), NOW)
            raise ZeroDivisionError
    await add(store, "b")
    async with store.read() as tx:
        assert [row.thread.thread_id for row in await tx.threads.page("t", None, None, 10)] == ["b"]


async def test_a_snapshot_does_not_see_a_later_write_nor_hold_it_up(store):
    await add(store, "a", "one")
    async with store.read() as tx:
        before = await tx.threads.get("t", "a")
        await add(store, "a", "two")
        assert await tx.threads.get("t", "a") == before and len(await tx.items.page(before.key, 0, 10)) == 1


async def test_text_columns_hold_any_character_and_tell_near_twins_apart(store):
    keys = [await add(store, text, text, tenant=text) for text in ODD_TEXTS]
    records = [RawRecord("odd", text, text, 2**62, text) for text in ODD_TEXTS]
    async with store.write() as tx:
        await tx.records.put_raw(keys[0], records)
    async with store.read() as tx:
        assert [(await tx.threads.get(text, text)).thread.thread_id for text in ODD_TEXTS] == ODD_TEXTS
        assert [record async for page in tx.records.all_raw(keys[0]) for record in page] == records
    assert [await texts(store, key) for key in keys] == [[text] for text in ODD_TEXTS]


async def test_a_key_is_never_reused(store):
    key = await add(store, "a", "one")
    async with store.write() as tx:
        await tx.threads.delete(await tx.threads.lock("t", "a"))
    assert await add(store, "a") > key


async def test_the_index_ranks_rare_terms_and_short_items_first(store):
    filler = " ".join(f"filler{n}x" for n in range(300))
    key = await add(store, "a", "rare words", f"rare common {filler}", "rare common", *["common words"] * 9, *"xyz" * 9)
    assert await match(store, key, "rare common") == [3, 2]
    assert await match(store, key, "rare common", require_all=False, limit=4) == [3, 1, 12, 11]
    assert await match(store, key, "absent common") == await match(store, key, "absent", require_all=False) == []


@pytest.mark.parametrize("require_all", [True, False])
async def test_the_index_keeps_to_one_thread_and_to_what_is_shown(store, require_all):
    other = await add(store, "other", "needle")
    key = await add(store, "a", "needle", Item(Kind.PLAN, "needle"), "needle", "needle", "needle")
    async with store.write() as tx:
        await tx.items.undo(key, [5], 9)
        await tx.connection.text_index.delete(key, 4, 4)
        await tx.connection.text_index.put(key, [(3, query_hashes("replaced"))])
        fork = (await tx.threads.create("t", Thread("fork"), NOW)).key
        await tx.items.copy(key, fork, 1, 1)
    assert await match(store, key, "needle", require_all, kinds=[Kind.USER_MESSAGE], limit=1) == [1]
    found = [await match(store, thread, "needle", require_all) for thread in (key, other, fork)]
    assert found == [[2, 1], [1], [1]] and await match(store, key, "replaced", require_all) == [3]


async def test_every_term_of_a_huge_item_is_indexed(store):
    """More terms than a PostgreSQL `tsvector` holds."""
    key = await add(store, "a", "huge", "small")
    async with store.write() as tx:
        await tx.connection.text_index.put(key, [(1, [*range(200_000), 2**32 - 1])])
    async with store.read() as tx:
        terms = [0, 123_456, 2**32 - 1]
        assert await tx.connection.text_index.match(key, terms, require_all=True, kinds=list(Kind), limit=5) == [1]


async def test_a_lease_has_one_holder_until_it_expires_or_is_released(store):
    async def claim(holder, seconds):
        async with store.write() as tx:
            return await leases.claim(tx.connection, "job", holder, seconds)

    holders = [f"h{n}" for n in range(8)]
    won = await asyncio.gather(*(claim(holder, 600) for holder in holders))
    assert sum(won) == 1 and await claim(holders[won.index(True)], -1) and await claim("next", 600)
    async with store.write() as tx:
        await leases.release(tx.connection, "job", "stranger")
    assert not await claim("third", 600)


@pytest.mark.parametrize("writing", [False, True])
async def test_a_cancel_stops_a_statement_and_frees_its_connection(store, writing):
    for _ in range(10):  # more than there are connections
        with anyio.move_on_after(60) as scope:
            async with store.write() if writing else store.read(snapshot=False) as tx:
                if writing:
                    row = await tx.threads.create("t", Thread("a"), NOW)
                    await tx.connection.text_index.put(row.key, [(1, [7])])
                scope.deadline = anyio.current_time() + 0.02
                await tx.connection.fetch(FOREVER)
    with anyio.fail_after(60):
        assert await texts(store, await add(store, "a", "one")) == ["one"]


async def test_stores_that_open_together_migrate_once(database):
    async def opened():
        async with open_store(database) as store, store.read() as tx:
            return sorted(row[0] for row in await tx.connection.fetch(f"SELECT name FROM {MIGRATIONS_TABLE}"))

    assert await asyncio.gather(*(opened() for _ in range(6))) == [list(MIGRATIONS)] * 6


async def test_a_step_that_fails_is_undone_and_one_that_works_keeps_the_rows(database, monkeypatch):
    async with open_store(database) as store:
        key = await add(store, "a", "one")
    step = "ALTER TABLE threads ADD COLUMN colour TEXT"
    monkeypatch.setitem(MIGRATIONS, "9999_add_colour", (step, "SELECT no_such_column FROM threads"))
    with pytest.raises(Exception, match="no_such_column"):
        async with open_store(database):
            pass
    monkeypatch.setitem(MIGRATIONS, "9999_add_colour", (step,))
    async with open_store(database) as store:
        assert await texts(store, key) == ["one"]


async def test_a_newer_release_is_noticed_by_an_open_store_and_refused_by_a_new_one(database, store):
    async with store.write() as tx:
        await tx.connection.execute(f"INSERT INTO {MIGRATIONS_TABLE} VALUES ('9999_from_the_future')")
    with fails("STORE_TOO_NEW"):
        await store.check()
    with fails("STORE_TOO_NEW", "upgrade Handoff"):
        async with open_store(database):
            pass


async def test_a_projects_search_keeps_to_its_tenant_and_its_other_threads(store):
    async def made(name, text, tenant="t", project="p"):
        async with store.write() as tx:
            await tx.threads.create(tenant, Thread(name, project=project), NOW)
        return await add(store, name, text, tenant=tenant)

    own = await made("own", "rare common")
    for name, text in (("both", "rare common"), ("rare", "rare"), *((f"c{n}", "common") for n in range(5))):
        await made(name, text)
    await made("elsewhere", "rare common", project="q")
    await made("foreign", "rare common", tenant="u")
    async with store.read() as tx:
        search = partial(tx.connection.text_index.match_project, Project("t", "p", own), query_hashes("rare common"))
        found = [await search(require_all=every, kinds=list(Kind), limit=3) for every in (True, False)]
    assert [[place.thread_id for place in places] for places in found] == [["both"], ["both", "rare", "c4"]]


async def test_the_first_releases_index_is_still_searched(database, monkeypatch):
    (first, steps), *_ = MIGRATIONS.items()
    (term,) = query_hashes("needle")
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "MIGRATIONS", {first: steps})
        async with open_store(database) as store, store.write() as tx:
            for statement in (
                "threads (tenant, thread_id, project, version, last_position, update_time, body)"
                " VALUES ('t', 'a', 'p', 1, 1, '2026-01-01', '{}')",
                "items VALUES (1, 1, 'i', 1, 0, 0, 'plan', 'completed', '', '', 0, '', 0, 1, 1, 1, 1, '', '', '')",
                f"item_index VALUES (1, 1, 1, ARRAY[{2**32 + term}])"
                if "://" in database
                else f"item_index (rowid, terms) VALUES ({2**32 + 1}, '{term}')",
            ):
                await tx.connection.execute(f"INSERT INTO {statement}")
    async with open_store(database) as store, store.read() as tx:
        search = tx.connection.text_index.match_project
        assert await search(Project("t", "p", 0), [term], require_all=True, kinds=list(Kind), limit=5) == [(1, "a", 1)]
        assert await match(store, 1, "needle") == [1]
