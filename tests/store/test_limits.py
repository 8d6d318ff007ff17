"""Limits on size, and calls that are given up. `python -m scripts.faults.limits` runs the same at the full sizes."""

import asyncio
import json
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import grpc
import pytest

from handoff_service.core.limits import MIB, Limits
from handoff_service.usecases.ingest import append, staging
from handoff_service.v1 import threads_pb2
from handoff_service.v1.service_pb2_grpc import HandoffServiceStub
from scripts.faults import limits
from scripts.faults.writers import wait_until
from tests.support.service import fails, running, server_process, user

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def lines(count):
    return "".join(json.dumps({"role": "user", "content": f"line {n}"}) + "\n" for n in range(count)).encode()


def scratch_files(folder):
    """Those that this process has open, named or not."""
    found = list(folder.iterdir())
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found += [descriptor] * descriptor.readlink().is_relative_to(folder)
    return found


@pytest.fixture
def scratch(tmp_path, monkeypatch, database):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
async def stub(api):
    async with grpc.aio.insecure_channel(api.address) as channel:
        yield HandoffServiceStub(channel)


def test_the_defaults_admit_what_is_promised():
    defaults = Limits()
    assert defaults.log_bytes >= 500 * MIB and defaults.thread_items >= 1_000_000
    assert defaults.batch_bytes > defaults.item_bytes >= 32 * MIB


@pytest.mark.both_stores
@pytest.mark.parametrize(("case", "size"), [(limits.large_log, 5 * MIB), (limits.large_item, 5 * MIB)])
def test_what_is_larger_than_a_message_streams_in(database, capsys, case, size):
    with server_process(database) as process:
        case(limits.Server(process), size)
    assert capsys.readouterr().out.count("| done |") == 3


def test_past_a_limit_the_call_is_refused_and_the_server_goes_on(database, capsys):
    low = Limits(log_bytes=8 * MIB, item_bytes=MIB, batch_bytes=4 * MIB, batch_records=10)
    variables = {f"HANDOFF_LIMITS_{name.upper()}": str(value) for name, value in asdict(low).items()}
    with server_process(database, env=variables) as process:
        server = limits.Server(process)
        limits.refusals(server, low)
        limits.long_thread(server, 2_500)
    assert capsys.readouterr().out.count("| refused |") == 7


async def test_a_thread_holds_its_limit_of_items_and_no_more(database):
    async with running(database, limits=Limits(thread_items=3)) as api:
        thread = await api.thread(user("a"), user("b"))
        with fails("LIMIT_EXCEEDED", "limits.thread_items"):
            await api.Append(thread_id=thread, items=[user("c"), user("d")])
        with fails("LIMIT_EXCEEDED", "limits.thread_items"):
            await api.import_log(lines(4))
        await api.Append(thread_id=thread, items=[user("c")])
        assert await api.texts(thread) == ["a", "b", "c"]


async def test_an_upload_that_is_given_up_is_not_taken_for_a_short_log(api, stub, scratch):
    for _ in range(10):
        call = stub.ImportLog()
        await call.write(threads_pb2.ImportLogRequest(chunk=lines(3)))
        await asyncio.to_thread(wait_until, lambda: scratch_files(scratch), "the upload begins")
        assert not list(scratch.iterdir())
        call.cancel()
        await asyncio.to_thread(wait_until, lambda: not scratch_files(scratch), "the upload is dropped")
    assert not (await api.ListThreads())["threads"]


@pytest.mark.parametrize("how", ["cancel", "deadline"])
@pytest.mark.parametrize("module", [staging, append], ids=["import", "append"])
async def test_a_call_that_is_given_up_stops_counting(api, stub, scratch, monkeypatch, module, how):
    workers, pack = [], module.packed

    def slowly(*arguments):
        workers.append(threading.get_ident())
        time.sleep(0.05)
        return pack(*arguments)

    def is_working():
        frame = sys._current_frames().get(workers[0])
        while frame and frame.f_code.co_filename != module.__file__:
            frame = frame.f_back
        return bool(frame)

    thread, timeout = await api.thread(), 3 if how == "deadline" else None
    monkeypatch.setattr(module, "packed", slowly)
    if module is staging:
        call = stub.ImportLog([threads_pb2.ImportLogRequest(thread_id=thread, chunk=lines(9_000))], timeout=timeout)
    else:
        messages = json.dumps([json.loads(line) for line in lines(9_000).splitlines()])
        call = stub.Append(threads_pb2.AppendRequest(thread_id=thread, messages_json=messages), timeout=timeout)
    await asyncio.to_thread(wait_until, lambda: workers or call.done(), "the work begins")
    if how == "cancel":
        call.cancel()
    await asyncio.to_thread(wait_until, lambda: not (workers and is_working()), "the work stops")
    await asyncio.to_thread(wait_until, lambda: not scratch_files(scratch), "its files are dropped")
    assert len(workers) < 2_000 and await api.texts(thread) == []


@pytest.mark.both_stores
async def test_an_import_that_is_cancelled_while_it_writes_stores_nothing(api, stub, scratch, monkeypatch):
    written, pages = asyncio.Event(), staging.Spool.pages

    async def first_page_only(spool, *report):
        yield await anext(pages(spool, *report))
        written.set()
        await asyncio.Event().wait()

    with monkeypatch.context() as patch:
        patch.setattr(staging.Spool, "pages", first_page_only)
        call = stub.ImportLog([threads_pb2.ImportLogRequest(chunk=lines(50))])
        await asyncio.wait_for(written.wait(), 120)
        call.cancel()
    assert (await api.import_log(lines(50)))["added_items"] == 50
    assert len((await api.ListThreads())["threads"]) == 1 and not scratch_files(scratch)
