import pytest

from benchmarks.load import MIX, SERVERS, row, run_load


@pytest.mark.both_stores
async def test_many_clients_of_mixed_calls_meet_no_error(database):
    store = "PostgreSQL" if "://" in database else "SQLite"
    for seconds in (3, 15, 60):  # a busy machine needs longer to reach every kind of call
        result = await run_load(database, SERVERS[store], clients=64, seconds=seconds)
        assert not result.errors, [row(store, result), *result.causes]
        if result.latencies.keys() >= MIX.keys():
            return
    pytest.fail(f"only these were called: {list(result.latencies)}")
