"""A new turn's attachments may take a request past gRPC's usual 4 MiB, and nothing else may."""

import json

import pytest

from handoff_client import AsyncClient, errors
from handoff_client.v1.handoff_pb2 import Target
from handoff_client.v1.model_pb2 import Attachment
from handoff_service.core.limits import MIB, Limits
from tests.support.media import b64, png
from tests.support.service import TARGET, assistant, fails, running, user

LARGE = png(padding=4_500_000)


async def test_a_large_image_on_the_new_turn_is_sent(api):
    thread = await api.thread(user("Hi"), assistant("Hello"))
    async with AsyncClient(api.address) as client:
        for prepare in (client.prepare_handoff, client.prepare_context):
            prepared = await prepare(thread, TARGET, user_text="See", attachments=[Attachment(data=LARGE)])
            assert b64(LARGE) in json.dumps(prepared.payload)


async def test_the_clients_loop_sends_fewer_bytes_after_a_413(api):
    thread = await api.thread(*(user("See.", attachments=[{"data": b64(png(padding=9_000))}]) for _ in range(4)))
    sizes = []

    def send(target, payload):
        sizes.append(json.dumps(payload).count("data:image/png"))
        if sizes[-1] > 2:
            raise RuntimeError("Error code: 413 - request_too_large")
        return {"choices": [{"message": {"role": "assistant", "content": "Seen."}}]}

    async with AsyncClient(api.address) as client:
        await client.complete(thread, [Target(**TARGET)], send)
    assert sizes == [4, 2]


async def test_past_the_limits_a_request_fails_with_advice(database):
    async with running(database, limits=Limits(item_bytes=MIB)) as api, AsyncClient(api.address) as client:
        thread = await api.thread(user("Hi"))
        with fails("LIMIT_EXCEEDED", "record it first"):
            await api.prepare(thread, user_text="x" * (4 * MIB + 1))
        with fails("LIMIT_EXCEEDED", "item_bytes"):
            await api.prepare(thread, attachments=[{"data": b64(LARGE)}])
        with pytest.raises(errors.LimitError, match="record it first") as caught:
            await client.prepare_handoff(thread, TARGET, attachments=[Attachment(data=LARGE * 2)])
        assert caught.value.reason == "LIMIT_EXCEEDED"
