"""What holds for any conversation, in every format and under every template."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.request.conversation import Conversation, Message, ToolDefinition, ToolUse, ToolUses
from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import Attachment, ProviderState, Role, ToolCall
from handoff_service.formats.wire import FORMATS, has_tools, renderer
from tests.support.request_rules import READERS, faults
from tests.support.sdk_checks import sdk_faults
from tests.wire.strategies import ARGUMENTS, IDS, NAMES, TEXTS

TEMPLATES = ("", "mistral", "gemma", "qwen", "strict")
STATES = [
    ProviderState("anthropic", '{"type":"thinking","thinking":"hm","signature":"c2ln"}'),
    ProviderState("openai-responses", '{"type":"reasoning","id":"rs_1","summary":[],"encrypted_content":"c2ln"}'),
    ProviderState("openai-responses", '{"type":"compaction","encrypted_content":"c2ln"}'),
    ProviderState("openai-chat", '{"reasoning_content":"hm"}'),
    ProviderState("gemini", '{"thoughtSignature":"c2ln"}'),
    ProviderState("gemini", '{"thought":true,"text":"hm"}'),
    ProviderState("bedrock", '{"reasoningContent":{"reasoningText":{"text":"hm","signature":"c2ln"}}}'),
    ProviderState("anthropic", "{cut off"),
]
ATTACHMENTS = [
    Attachment("a.png", "image/png", data=b"\x89PNG"),
    Attachment("b.pdf", "application/pdf", data=b"%PDF"),
    Attachment("c.jpg", "image/jpeg", url="https://example.com/c.jpg"),
    Attachment("d.zip", "application/zip", data=b"PK"),
    Attachment("\ud83d"),
]
SCHEMAS = ["", '{"type":"string"}', '{"anyOf":[{"properties":{"a":{"type":"array"}}}]}', '{"type":"OBJECT"}']

users = st.builds(Message, st.just(Role.USER), TEXTS, st.lists(st.sampled_from(ATTACHMENTS), max_size=2).map(tuple))
uses = st.builds(ToolUse, st.builds(ToolCall, NAMES, ARGUMENTS, IDS), TEXTS, st.booleans())
batches = st.builds(ToolUses, st.lists(uses, min_size=1, max_size=3).map(tuple))
steps = users | batches | st.builds(Message, st.just(Role.ASSISTANT), TEXTS) | st.sampled_from([*STATES, ToolUses(())])
tools = st.lists(st.builds(ToolDefinition, NAMES, TEXTS, st.sampled_from(SCHEMAS)), max_size=3).map(tuple)
endings = batches | st.builds(Message, st.just(Role.USER), st.just("Go on."))
requests = st.builds(Conversation, st.builds(lambda a, z: (*a, z), st.lists(steps, max_size=8), endings), TEXTS, tools)


def targets(formats=FORMATS):
    return [(format, ModelProfile("m", template=template)) for format in formats for template in TEMPLATES]


def listed(payload):
    return payload.get("messages") or payload.get("input") or payload["contents"]


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from strings(child)


@settings(max_examples=200)
@given(requests)
def test_no_rule_is_broken(conversation):
    for format, profile in targets():
        payload = renderer(format, profile)(conversation).payload
        assert faults(format, payload, profile.template) == [], (format, profile.template)


@pytest.mark.parametrize(
    ("format", "template"),
    [*((format, "") for format in READERS), ("openai-chat", "mistral"), ("openai-chat", "strict")],
)
@given(conversation=requests)
def test_the_providers_own_code_accepts_it(format, template, conversation):
    if template:  # the oldest Mistral models, whose validator this is, issue no reasoning
        conversation = replace(conversation, steps=tuple(step for step in conversation.steps if step not in STATES))
    profile = ModelProfile("m", template=template, accepts_pdfs=not template)
    assert sdk_faults(format, renderer(format, profile)(conversation).payload, template) == []


@given(requests)
def test_text_and_results_arrive_whole(conversation):
    for format, profile in targets():
        expected = [conversation.system, *(step.text for step in conversation.steps if isinstance(step, Message))]
        if has_tools(format, profile):
            expected += [e.result for step in conversation.steps if isinstance(step, ToolUses) for e in step.uses]
        sent = list(strings(renderer(format, profile)(conversation).payload))
        for text in filter(str.strip, expected):
            assert any(well_formed(text) in string for string in sent)


@given(requests, st.lists(steps, max_size=5))
def test_appending_steps_leaves_earlier_messages_alone(conversation, more):
    grown = Conversation(
        (*conversation.steps, Message(Role.ASSISTANT, "So."), *more), conversation.system, conversation.tools
    )
    for format, profile in targets(READERS):
        before, after = (listed(renderer(format, profile)(each).payload) for each in (conversation, grown))
        assert json.dumps(after[: len(before)]) == json.dumps(before)


@given(requests)
def test_a_renderer_keeps_nothing_between_calls(conversation):
    for format in FORMATS:
        render = renderer(format, ModelProfile("m"))
        assert render(conversation) == render(conversation)
