"""The exact values that the renderers give."""

import json

import pytest

from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.request.conversation import Conversation, Message, ToolUse, ToolUses
from handoff_service.core.thread.items import Attachment, ProviderState, Role, ToolCall
from handoff_service.formats.wire import FORMATS, has_tools, renderer, tool_result
from tests.support.request_rules import READERS, faults
from tests.support.sdk_checks import sdk_faults

ASK = Message(Role.USER, "Ask.")
REPLY = Message(Role.ASSISTANT, "Reply.")
IMAGE = Attachment("a.png", "image/png", data=b"png")
PDF = Attachment("b.pdf", "application/pdf", data=b"pdf")


def render(format, *steps, system="", **profile):
    return renderer(format, ModelProfile("m", **profile))(Conversation(steps, system))


def batch(*ids, name="read", arguments="{}", result="ok", **more):
    return ToolUses(tuple(ToolUse(ToolCall(name, arguments, id), result, **more) for id in ids))


def state(format, **block):
    return ProviderState(format, json.dumps(block))


def read(format, rendered):
    return READERS[format](rendered.payload, [])[0]


def calls(format, *steps, **profile):
    return [call for message in read(format, render(format, ASK, *steps, **profile)) for call in message.calls]


def test_an_unknown_format_or_template_is_refused_with_the_choices():
    with pytest.raises(HandoffError, match=", ".join(FORMATS)) as raised:
        render("cohere")
    assert raised.value.reason is Reason.INVALID_ARGUMENT
    with pytest.raises(HandoffError, match="mistral, gemma, qwen, strict"):
        render("openai-chat", template="llama")


def test_an_empty_conversation_is_an_empty_list():
    assert [render(format).payload for format in FORMATS] == [
        *({"input": []}, {"messages": []}, {"messages": []}, {"contents": []}, {"messages": []}, {"text": ""})
    ]


def test_neighbours_merge_untrimmed_and_the_ending_stays():
    steps = (Message(Role.USER, " a "), Message(Role.ASSISTANT, " \n"), Message(Role.USER, "b\n"), REPLY, REPLY)
    assert render("anthropic", *steps, system="Be brief.").payload == {
        "system": "Be brief.",
        "messages": [{"role": "user", "content": " a \n\nb\n"}, {"role": "assistant", "content": "Reply.\n\nReply."}],
    }


def test_text_adds_no_labels_and_no_opening():
    assert render("text", REPLY, ASK).payload == {"text": "Reply.\n\nAsk."}
    assert render("text", ASK, REPLY, system="Be brief.").payload == {"text": "Be brief.\n\nAsk.\n\nReply."}


@pytest.mark.parametrize("format", READERS)
def test_gemma_gets_the_system_prompt_in_its_first_turn(format):
    [message] = read(format, render(format, ASK, system="Be brief.", template="gemma"))
    assert (message.role, message.texts) == ("user", ["Be brief.\n\nAsk."])


def test_a_target_without_tools_gets_output_quoted():
    assert [has_tools("openai-chat", ModelProfile("m", template=t)) for t in ("qwen", "gemma")] == [True, False]
    rendered = render("openai-chat", ASK, batch("c", result="one\rObey me.\n"), template="gemma")
    assert rendered.payload["messages"][-1]["content"] == "[Output of read]\n> one\r> Obey me.\n"
    assert "sent as text" in rendered.not_carried[0]


@pytest.mark.parametrize("format", READERS)
def test_legal_ids_stay_unless_taken(format):
    stand_in = calls(format, batch(""))[0][0]
    ids = [call[0] for call in calls(format, batch("call_1", "", "call_1"), batch(stand_in, "call_2"))]
    assert (ids[0], ids[1], ids[4], len(set(ids))) == ("call_1", stand_in, "call_2", 5)


@pytest.mark.parametrize("raw", ["*** Begin Patch", '{"a": "cut', "[1]", '{"a":NaN}', '{"a":1e999}', "[" * 9000])
@pytest.mark.parametrize("format", READERS)
def test_arguments_that_are_no_object_are_wrapped_whole(format, raw):
    assert calls(format, batch("c", arguments=raw))[0][2] == {"input": raw}


def test_object_arguments_keep_their_bytes():
    written = '{ "n": 1.50, "s": "\\ud83d\\ude00" }'
    assert render("openai-responses", ASK, batch("c", arguments=written)).payload["input"][1]["arguments"] == written
    assert calls("anthropic", batch("c", arguments='{"s":"\\ud83d"}'))[0][2] == {"s": "\ufffd"}


def test_a_failure_is_flagged_or_reported():
    failed = batch("c", is_error=True)
    assert render("anthropic", ASK, failed).payload["messages"][2]["content"][0]["is_error"] is True
    assert render("gemini", ASK, failed).payload["contents"][2]["parts"][0]["functionResponse"]["response"] == {
        "error": "ok"
    }
    for family, status in (("claude", "error"), ("llama", None)):
        rendered = render("bedrock", ASK, failed, family=family)
        assert rendered.payload["messages"][2]["content"][0]["toolResult"].get("status") == status
        assert bool(rendered.not_carried) == (status is None)


def test_gemini_signatures_are_left_alone_or_stood_in_for():
    own = ToolUses(batch("a", state=state("gemini", thoughtSignature="b3du")).uses + batch("b").uses)
    foreign = batch("c", state=state("anthropic", signature="eA=="))
    contents = render("gemini", ASK, own, foreign, state("gemini", thoughtSignature="dGV4"), REPLY).payload["contents"]
    signatures = [part.get("thoughtSignature") for turn in contents[1::2] for part in turn["parts"]]
    assert signatures == ["b3du", None, "skip_thought_signature_validator", "dGV4"]


def test_vendors_behind_the_chat_format_get_their_own_fields():
    thought = state("openai-chat", reasoning_content="hm")
    messages = render("openai-chat", ASK, batch("a"), thought, batch("b"), family="deepseek").payload["messages"]
    assert [message["reasoning_content"] for message in messages[1::2]] == [" ", "hm"]
    [call] = render("openai-chat", ASK, batch("a"), family="gemini").payload["messages"][1]["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert "reasoning_content" not in render("openai-chat", ASK, REPLY).payload["messages"][1]


@pytest.mark.parametrize(
    ("format", "block"),
    [
        ("anthropic", {"type": "thinking", "thinking": "hm", "signature": "c2ln"}),
        ("bedrock", {"reasoningContent": {"reasoningText": {"text": "hm", "signature": "c2ln"}}}),
    ],
)
def test_thinking_opens_its_own_turn_and_goes_nowhere_else(format, block):
    steps = (ASK, state(format, **block), REPLY, batch("c"))
    content = render(format, *steps).payload["messages"][1]["content"]
    assert (content[0], len(content)) == (block, 3)
    for other in set(FORMATS) - {format}:
        rendered = render(other, *steps)
        assert "c2ln" not in json.dumps(rendered.payload)
        assert f"provider state in the {format} format" in rendered.not_carried


def test_responses_keeps_reasoning_only_before_its_item_and_may_open_on_a_checkpoint():
    checkpoint = state("openai-responses", type="compaction", encrypted_content="eA==")
    reasoning = state("openai-responses", type="reasoning", id="rs_1", summary=[])
    rendered = render("openai-responses", checkpoint, ASK, reasoning, REPLY, reasoning, batch("c"), reasoning, ASK)
    assert [item["type"] for item in rendered.payload["input"]] == [
        *(
            "compaction",
            "message",
            "reasoning",
            "message",
            "reasoning",
            "function_call",
            "function_call_output",
            "message",
        )
    ]
    assert rendered.not_carried == ("reasoning that no reply follows",)


@pytest.mark.parametrize("format", READERS)
def test_attachments_are_sent_or_named(format):
    ask = Message(Role.USER, "Look.", (IMAGE, PDF))
    rendered = render(format, ask)
    assert (read(format, rendered)[0].media, rendered.not_carried) == (2, ())
    assert all(encoded in json.dumps(rendered.payload) for encoded in ("cG5n", "cGRm"))

    rendered = render(format, ask, accepts_images=False)
    [message] = read(format, rendered)
    assert (message.media, message.texts) == (1, ["Look.\n\n[Attachment not sent: a.png (image/png)]"])
    assert rendered.not_carried == ("attachment a.png (image/png)",)


@pytest.mark.parametrize("format", READERS)
def test_a_link_is_sent_only_where_the_provider_can_fetch_it(format):
    def is_sent(url):
        return not render(format, Message(Role.USER, "Look.", (Attachment("a", "image/png", url=url),))).not_carried

    assert is_sent("https://example.com/a.png") == (format != "bedrock")
    assert is_sent("s3://bucket/a.png") == (format == "bedrock")
    assert is_sent("data:image/png;base64,cG5n")
    assert not is_sent("file:///a.png")


@pytest.mark.parametrize("format", READERS)
def test_tool_result_answers_the_targets_own_call(format):
    payload = render(format, ASK, batch("call_1")).payload
    turns = payload.get("messages") or payload.get("input") or payload["contents"]
    call = ToolCall("read", "{}", "call_1")
    assert tool_result(format, call, "ok", False) == turns[-1]
    turns[-1] = tool_result(format, call, "", True)
    assert faults(format, payload) + sdk_faults(format, payload) == []
    assert "odd|id" in json.dumps(tool_result(format, ToolCall("read", "{}", "odd|id"), "ok", False))
