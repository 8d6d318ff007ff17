"""Limits are checked on a request's bytes, before they are parsed, and a huge item is stored in little memory."""

import asyncio
import json
import random

import anyio
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from handoff_service.core.errors import HandoffError
from handoff_service.core.limits import MIB, Limits
from handoff_service.core.text import LONG_TEXT_CHARS, compact_json, json_bytes, json_pieces
from handoff_service.core.thread.terms import hashes_of, pieces_of, term_hashes
from handoff_service.formats.importers import read_value
from handoff_service.rpc.sizes import SizeCheck
from handoff_service.v1.handoff_pb2 import PrepareHandoffRequest
from handoff_service.v1.model_pb2 import Item
from handoff_service.v1.threads_pb2 import AppendRequest, AppendStreamRequest
from tests.support.service import command, fails, user

EMPTY_ITEM = AppendRequest(items=[Item()]).SerializeToString()
MANY_WORDS = random.Random(1).randbytes(4 * 20_000).hex(" ", 4).translate(str.maketrans("0123456789", "ghjklmnpqr"))


def serialised(**fields):
    return AppendRequest(thread_id="t", **fields).SerializeToString()


def check(data, limits, step):
    """Gives `data` to a `SizeCheck` a `step` at a time, and returns that."""
    arrived = bytearray()
    size_check = SizeCheck(AppendRequest.DESCRIPTOR, arrived, limits)
    for start in range(0, len(data), step):
        arrived += data[start : start + step]
        size_check.advance()
    return size_check


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (lambda: EMPTY_ITEM * 10_001, "batch_records"),
        (lambda: serialised(items=[Item(text="x" * 41 * MIB)])[:100], "item_bytes"),
        (lambda: serialised(items=[Item(text="x" * MIB, output="x" * 40 * MIB)])[: 2 * MIB], "item_bytes"),
        (lambda: serialised(messages_json=f"[{'{},' * 2_000_000}]")[: 2 * MIB], "batch_records"),
        (lambda: serialised(items=[Item(paths=[""] * 600_000)]), "batch_records"),
    ],
)
async def test_a_stream_is_refused_before_it_ends(api, start, name):
    async def chunks():
        yield AppendStreamRequest(chunk=start())
        await asyncio.Event().wait()

    with anyio.fail_after(60), fails("LIMIT_EXCEEDED", f"limits.{name}"):
        await api.backend.call("AppendStream", chunks())


async def test_one_message_is_refused_before_it_is_parsed(api):
    with fails("LIMIT_EXCEEDED", r"10,001 > 10,000"):
        await api.backend.call("Append", AppendRequest.FromString(serialised() + EMPTY_ITEM * 600_000))
    attachment = PrepareHandoffRequest(attachments=[{}]).SerializeToString()
    with fails("LIMIT_EXCEEDED", "fields and JSON values"):
        await api.backend.call("PrepareHandoff", PrepareHandoffRequest.FromString(attachment * 600_000))


@pytest.mark.parametrize("step", [1, 7, 10_000])
def test_a_batch_at_its_limits_passes_however_it_is_cut(step):
    call = {"name": "run", "arguments": "x" * 100}
    data = serialised(items=[Item(item_id="i" * 200, command="x" * 100, call=call, exit_code=-1)] * 3, run_id="r")
    check(
        data + b"\xf9\x07" + bytes(8), Limits(batch_records=3, item_bytes=100), step
    )  # and a field of a later release
    for limits in (Limits(batch_records=2), Limits(item_bytes=99)):
        with pytest.raises(HandoffError):
            check(data, limits, step)


@given(st.lists(st.text('\\"[{,a', max_size=9), max_size=5), st.integers(1, 9))
def test_brackets_in_a_string_are_not_counted(texts, step):
    def parts(strings):
        return check(serialised(messages_json=json.dumps([[it] for it in strings])), Limits(), step)._parts

    assert parts(texts) == pytest.approx(parts([""] * len(texts)))
    assert parts(texts) >= 3 + len(texts)


def test_a_field_may_not_run_past_the_message_that_holds_it():
    with pytest.raises(DecodeError):
        check(b"\x3a\x02\x0a\x04" + EMPTY_ITEM * 2, Limits(), 100)


def test_a_list_is_read_no_further_than_a_batch_holds():
    with fails("LIMIT_EXCEEDED", r"\(4 > 3\)"):
        read_value([{"role": "user", "content": "x"}] * 100, Limits(batch_records=3), batch=True)


def test_long_json_is_the_same_in_pieces():
    text = '"\n\N{ROCKET}é' * (LONG_TEXT_CHARS // 3)
    value = {"text": text, "call": {"name": "", "more": {}}, "paths": ["a"], "exit_code": 1}
    assert b"".join(json_pieces(value)) == compact_json(value).encode()
    assert json_bytes(text) == len(compact_json(text).encode())


def test_many_terms_are_found_without_one_large_set(monkeypatch):
    monkeypatch.setattr("handoff_service.core.thread.terms._MOST_IN_A_SET", 1_000)
    text = f"{MANY_WORDS} {MANY_WORDS[:90_000]}"
    assert term_hashes(text) == hashes_of(pieces_of(text))


@pytest.mark.both_stores
async def test_an_item_of_very_many_terms_is_searched_forked_and_erased(api, monkeypatch):
    monkeypatch.setattr("handoff_service.store.sqlite.index._MOST_TERMS", 500)
    words = MANY_WORDS.split()[:1_000]
    await api.thread(command("cat log", " ".join(words)), user("go on"), thread_id="t", project="p")
    await api.thread(user("elsewhere"), thread_id="other", project="p")
    fork = (await api.ForkThread(thread_id="t"))["thread"]["thread_id"]

    async def found(thread_id, query, **options):
        return [
            hit["position"] for hit in (await api.ThreadSearch(thread_id=thread_id, query=query, **options))["items"]
        ]

    query = f"{words[-1]} {words[500]}"
    assert await found("t", query) == await found(fork, query) == [1]
    assert await found("t", f"{words[7]} zebra") == await found("other", query, whole_project=True) == [1]
    assert await found("t", "zebra giraffe") == await found("other", query) == []
    await api.DeleteThread(thread_id=fork)
    await api.EraseItem(thread_id="t", item_id="#1")
    assert await found("t", query) == []
    if "://" not in api.service.settings.db:
        async with api.service.store.read() as tx:
            assert not await tx.connection.fetch("SELECT id FROM many_terms")
