"""`thread_read` names attachments, and returns those that the result can hold."""

import json

import pytest

from handoff_service import hand_off
from tests.support.media import asks, b64, block, looks, pdf, png, recorded
from tests.support.sdk_checks import sdk_faults
from tests.tools.connect import HANDOFF_MCP, started

HISTORY = [asks("Match this.", block(png(1))), *looks({"type": "text", "text": "ok"})]


async def answer(api, thread, model="claude-sonnet-4-6", format="anthropic", target=(), **arguments):
    call = {"name": "thread_read", "call_id": "c1", "arguments": json.dumps(arguments)}
    return await api.AnswerToolCall(
        thread_id=thread, call=call, target={"model": model, "format": format, **dict(target)}
    )


@pytest.mark.parametrize(
    ("model", "format", "key", "holds"),
    [
        ("claude-sonnet-4-6", "anthropic", "messages", True),
        ("gpt-5.5", "openai-responses", "input", True),
        ("gemini-3.5-flash", "gemini", "contents", True),
        ("us.amazon.nova-pro-v1:0", "bedrock", "messages", True),
        ("gemini-2.5-flash", "gemini", "contents", False),
        ("gpt-5.5", "openai-chat", "messages", False),
        ("o3-mini", "openai-responses", "input", False),
    ],
)
async def test_an_image_is_named_and_returned_where_the_result_can_hold_it(api, model, format, key, holds):
    answered = await answer(api, await recorded(api, HISTORY), model, format, item_id="#1")
    assert f"Match this.\n§ attachment, {'' if holds else 'not '}included: image/png\n" in answered["text"]
    assert (b64(png(1)) in answered["message"]) is holds and not answered["attachments"]
    assert sdk_faults(format, {key: [json.loads(answered["message"])]}) == []


async def test_what_is_over_the_targets_limits_or_window_is_only_named(api):
    files = [block(png(1, (9000, 10))), block(pdf(90), "application/pdf"), block(png(2))]
    answered = await answer(api, await recorded(api, [asks("See.", *files)]), item_id="#1")
    assert answered["text"].count("not included") == 2
    assert [it["type"] for it in json.loads(answered["message"])["content"][0]["content"]] == ["text", "image"]


async def test_a_listing_names_attachments_and_a_later_slice_does_not_repeat_them(api):
    thread = await recorded(api, HISTORY)
    assert "Match this. [attached: image/png]" in (await answer(api, thread))["text"]
    assert "image" not in (await answer(api, thread, item_id="#1", text_offset=3))["message"]


async def test_mcp_returns_the_image(api):
    thread = await recorded(api, HISTORY)
    async with started([*HANDOFF_MCP, "--server", api.address]) as session:
        text, image = (await session.call_tool("thread_read", {"thread_id": thread, "item_id": "#1"})).content
    assert "Match this." in text.text and (image.mime_type, image.data) == ("image/png", b64(png(1)))


def test_the_librarys_answer_names_it():
    handoff = hand_off(HISTORY, model="gpt-5.5", to="openai-chat")
    assert "attachment, not included: image/png" in handoff.answer("thread_read", {"item_id": "#1"})
