"""What only PostgreSQL can get wrong."""

import traceback

import pytest

from handoff_service.core.errors import HandoffError
from handoff_service.store import open_store
from tests.support.service import fails, running, user


async def opened(url):
    async with open_store(url):
        pass


@pytest.mark.parametrize(
    ("ending", "advice"),
    [
        (":hunter2@{}/postgres", "user or password"),
        ("@{}/postgres?password=hunter2", "user or password"),
        (":hunter2/x@{}/postgres", "percent-encoded"),
        (":hunter2@{}/postgres?sslmode=hunter2", "percent-encoded"),
        (":{1}@{0}/hunter2", "no database"),
    ],
)
async def test_a_refusal_says_what_to_change_and_never_the_password(postgres, ending, advice):
    url = "postgresql://postgres" + ending.format(f"127.0.0.1:{postgres.port}", postgres.password)
    with pytest.raises(HandoffError, match=advice) as caught:
        await opened(url)
    logged = "".join(traceback.format_exception(caught.value))
    assert "hunter2" not in logged and postgres.password not in logged


@pytest.mark.parametrize("sql", ["INSERT INTO leases VALUES (?, NULL, 0)", "SELECT ?::bigint", "SELECT ?::text::int"])
async def test_a_faulty_statement_does_not_quote_its_values(postgres, sql):
    private = "hunter2"
    async with open_store(postgres.new_schema()) as store:
        with pytest.raises(RuntimeError) as caught:
            async with store.write() as tx:
                await tx.connection.execute(sql, private)
    assert private not in "".join(traceback.format_exception(caught.value))


async def test_another_programs_table_is_left_alone(postgres):
    url = postgres.new_database()
    postgres.sql("CREATE TABLE invoices (total int); CREATE TABLE items (price int)", url)
    with fails("BAD_CONFIG", "of its own"):
        await opened(url)
    assert postgres.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'", url) == "2"
    postgres.sql("DROP TABLE items", url)
    await opened(url)


async def test_a_database_that_cannot_hold_every_character_is_refused(postgres):
    postgres.sql("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    with fails("BAD_CONFIG", "UTF8"):
        await opened(postgres.url("latin"))


async def test_a_dump_restores_with_its_index(postgres):
    source, target, dump = postgres.new_database(), postgres.new_database(), str(postgres.folder / "dump")
    async with running(source) as api:
        thread = await api.thread(user("a needle"))
    postgres.run("pg_dump", "--format=custom", f"--file={dump}", source)
    postgres.run("pg_restore", f"--dbname={target}", dump)
    async with running(target) as api:
        assert len((await api.ThreadSearch(thread_id=thread, query="needle"))["items"]) == 1
        assert await api.thread(user("the next key is free")) != thread


@pytest.mark.parametrize(
    "parameters",
    [
        "connect_timeout=10",
        "connect_timeout=0&channel_binding=prefer&gssencmode=disable",
        "keepalives=1&keepalives_idle=30&tcp_user_timeout=5000&sslsni=1&client_encoding=LATIN1&hostaddr=127.0.0.1",
        "pgbouncer=true&connection_limit=1&sslmode=prefer&target_session_attrs=read-write",
    ],
)
async def test_libpqs_parameters_are_honoured_or_ignored(postgres, parameters):
    url = f"{postgres.new_schema()}&{parameters}&application_name=shop&options=-c%20work_mem%3D7MB"
    async with open_store(url) as store, store.read() as tx:
        (settings,) = await tx.connection.fetch(
            "SELECT current_setting('application_name'), current_setting('work_mem')"
        )
    assert tuple(settings) == ("shop", "7MB")


@pytest.mark.parametrize("demand", ["channel_binding=require", "gssencmode=require", "require_auth=scram-sha-256"])
async def test_a_demand_for_security_that_cannot_be_met_is_refused_by_name(postgres, demand):
    with fails("BAD_CONFIG", demand.partition("=")[0]):
        await opened(f"{postgres.url()}?{demand}")


@pytest.mark.parametrize("demand", ["sslrootcert=system", "ssl=true", "requiressl=1"])
async def test_a_demand_for_tls_keeps_handoff_off_a_server_without_it(postgres, demand):
    with fails("STORE_UNAVAILABLE"):
        await opened(f"{postgres.url()}?{demand}")


async def test_an_unknown_parameter_is_a_fault_of_the_url(postgres):
    with fails("BAD_CONFIG", "parameter"):
        await opened(f"{postgres.url()}?colour=blue")
