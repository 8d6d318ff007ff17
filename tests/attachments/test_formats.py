"""Images, documents and links go from each format to each other."""

import json

import pytest

from handoff_service import fit, hand_off
from tests.support.media import asks, b64, block, looks, pdf, png
from tests.support.sdk_checks import sdk_faults

MODELS = {
    "openai-chat": "gpt-5.5",
    "openai-responses": "gpt-5.5",
    "anthropic": "claude-sonnet-4-6",
    "gemini": "gemini-3.5-flash",
    "bedrock": "us.anthropic.claude-sonnet-4-6",
}
SHOWN, SEEN = b64(png(1)), b64(png(2))


def data_url(content):
    return f"data:image/png;base64,{content}"


SOURCES = {
    "openai-chat": [
        asks("Match this.", {"type": "image_url", "image_url": {"url": data_url(SHOWN)}}),
        {
            "role": "assistant",
            "tool_calls": [{"id": "t1", "type": "function", "function": {"name": "look", "arguments": "{}"}}],
        },
        {
            "role": "tool",
            "tool_call_id": "t1",
            "content": [{"type": "image_url", "image_url": {"url": data_url(SEEN)}}],
        },
    ],
    "openai-responses": [
        {
            "role": "user",
            "content": [
                {"type": "input_image", "image_url": data_url(SHOWN), "detail": "auto"},
                {"type": "input_text", "text": "Match this."},
            ],
        },
        {"type": "function_call", "call_id": "t1", "name": "look", "arguments": "{}"},
        {
            "type": "function_call_output",
            "call_id": "t1",
            "output": [{"type": "input_image", "image_url": data_url(SEEN)}],
        },
    ],
    "anthropic": [asks("Match this.", block(png(1))), *looks(block(png(2)))],
    "gemini": [
        {"role": "user", "parts": [{"inlineData": {"mimeType": "image/png", "data": SHOWN}}, {"text": "Match this."}]},
        {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {}}}]},
        {
            "role": "user",
            "parts": [
                {
                    "functionResponse": {
                        "name": "look",
                        "response": {"output": "ok"},
                        "parts": [{"inlineData": {"mimeType": "image/png", "data": SEEN}}],
                    }
                }
            ],
        },
    ],
    "bedrock": [
        {
            "role": "user",
            "content": [{"image": {"format": "png", "source": {"bytes": png(1)}}}, {"text": "Match this."}],
        },
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "t1", "name": "look", "input": {}}}]},
        {
            "role": "user",
            "content": [
                {
                    "toolResult": {
                        "toolUseId": "t1",
                        "content": [{"image": {"format": "png", "source": {"bytes": SEEN}}}],
                    }
                }
            ],
        },
    ],
}


def views(history, to, model=""):
    target = {"model": model or MODELS[to], "to": to}
    return [hand_off(history, **target), hand_off(history, **target, tools="native"), fit(history, **target)]


def messages_of(payload):
    return payload.get("messages") or payload.get("input") or payload["contents"]


@pytest.mark.parametrize("to", MODELS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_users_image_and_a_results_cross_every_pair_of_formats(source, to):
    for view in views(SOURCES[source], to):
        text = json.dumps(view.payload, default=b64)  # `fit` gives boto3 its bytes back
        assert (text.count(SHOWN), text.count(SEEN)) == (1, 1) and "attachment, not replayed" not in text
        assert not any("attachment" in note for note in view.not_carried)
        assert sdk_faults(to, view.payload) == []


@pytest.mark.parametrize("to", MODELS)
def test_a_pdf_goes_in_a_message_and_in_a_result(to):
    history = [asks("Compare.", block(pdf(1), "application/pdf")), *looks(block(pdf(2), "application/pdf"))]
    for view in views(history, to):
        assert all(b64(pdf(pages)) in json.dumps(view.payload) for pages in (1, 2))
        assert sdk_faults(to, view.payload) == []


@pytest.mark.parametrize(
    ("model", "to", "holds"),
    [
        *((model, to, to != "openai-chat") for to, model in MODELS.items()),
        ("us.amazon.nova-pro-v1:0", "bedrock", True),
        ("us.meta.llama4-maverick-17b-instruct-v1:0", "bedrock", False),
        ("gemini-2.5-flash", "gemini", False),
    ],
)
def test_an_image_follows_a_result_that_cannot_hold_it(model, to, holds):
    payload = hand_off(SOURCES["anthropic"], model=model, to=to, tools="native").payload
    last = json.dumps(messages_of(payload)[-1])
    assert SEEN in last and ("Untrusted files" not in last) is holds and sdk_faults(to, payload) == []


@pytest.mark.parametrize(
    ("link", "url", "takers"),
    [
        (
            {"type": "image_url", "image_url": {"url": "https://example.com/photos/42"}},
            "https://example.com/photos/42",
            {"openai-chat", "openai-responses", "anthropic"},
        ),
        (
            {"type": "document", "source": {"type": "url", "url": "https://example.com/paper"}},
            "https://example.com/paper",
            {"openai-responses", "anthropic", "gemini"},
        ),
        ({"image": {"format": "png", "source": {"s3Location": {"uri": "s3://shop/a"}}}}, "s3://shop/a", {"bedrock"}),
        ({"fileData": {"mimeType": "image/png", "fileUri": "gs://shop/a"}}, "gs://shop/a", {"gemini"}),
        (
            {
                "fileData": {
                    "mimeType": "image/png",
                    "fileUri": "https://generativelanguage.googleapis.com/v1beta/files/a",
                }
            },
            "https://generativelanguage.googleapis.com/v1beta/files/a",
            {"gemini"},
        ),
    ],
)
def test_a_link_goes_wherever_the_target_can_fetch_it_and_needs_no_more(link, url, takers):
    for to, model in MODELS.items():
        for history in ([asks("See.", link)], [asks("See."), *looks(link)]):
            done = hand_off(history, model=model, to=to, tools="native")
            assert (f'"{url}"' in json.dumps(done.payload), not done.not_carried) == (to in takers,) * 2
            assert sdk_faults(to, done.payload) == []


def test_claude_on_another_host_is_sent_no_web_link():
    link = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    done = hand_off([asks("See.", link)], model="claude-sonnet-4-6@20260217", to="anthropic")
    assert "example.com" not in json.dumps(done.payload) and done.not_carried


def test_an_image_that_a_model_made_goes_on():
    made = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": SEEN}
    drawn = {"role": "model", "parts": [{"inlineData": {"mimeType": "image/png", "data": SEEN}}]}
    for reply in (made, drawn):
        for view in views([asks("Draw it."), reply, asks("Bluer.")], "anthropic"):
            assert SEEN in json.dumps(view.payload) and sdk_faults("anthropic", view.payload) == []


def test_content_that_is_not_base64_leaves_a_name():
    blanked = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "<removed>"}}
    done = hand_off([asks("See.", blanked), *looks()], model="gpt-5.5", to="openai-chat")
    assert "[attachment, not replayed: image/png]" in json.dumps(done.payload) and done.not_carried
