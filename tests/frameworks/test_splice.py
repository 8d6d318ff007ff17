"""What a cut request holds, in the frameworks' own messages."""

import json
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core import messages as lc
from langchain_core.tools import tool
from litellm.types.utils import CallTypes
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai import messages as pai
from pydantic_ai.models.function import FunctionModel

from handoff_service.integrations.langchain import HandoffMiddleware
from handoff_service.integrations.litellm import HandoffCallback
from handoff_service.integrations.pydantic_ai import HandoffCapability
from tests.frameworks.agents import LangChain, as_pydantic
from tests.frameworks.provider import conversation, shelves, tool_names
from tests.frameworks.test_messages import BASE64, DATA_URL, PNG, THINKING, text

CHAT = conversation(aisles=8)
HUGE = shelves(99, 2_000)
IMAGE = {"type": "image", "base64": BASE64, "mime_type": "image/png"}


def langchain_sends(messages, **fields):
    sent = []

    def handler(request):
        sent.append(request)
        return ModelResponse([])

    request = ModelRequest(model=SimpleNamespace(model_name="gpt-4o"), messages=messages, **fields)
    HandoffMiddleware(context_window=8_000).wrap_model_call(request, handler)
    assert sent[0] is not request
    return sent[0]


async def pydantic_ai_sends(history, prompt=None, **options):
    sent = []

    def model(messages, info):
        sent.append((messages, info))
        return pai.ModelResponse([pai.TextPart("Done.")])

    agent = Agent(
        FunctionModel(model, model_name="gpt-4o"), capabilities=[HandoffCapability(context_window=8_000)], **options
    )
    await agent.run(prompt, message_history=history)
    return sent[0]


def test_langchains_tail_is_the_callers_own_objects():
    history = lc.convert_to_messages([("system", "Be brief."), *CHAT, lc.HumanMessage([text("This?"), IMAGE])])
    history.append(lc.SystemMessage("Answer in French."))
    sent = langchain_sends(history).messages
    assert sent[0] is history[0] and all(ours is theirs for ours, theirs in zip(sent[-3:], history[-3:], strict=True))
    assert "Aisle 0 is in order" not in str(sent[-6:]) and len(str(sent)) < len(str(history)) / 3


def test_a_shortened_result_keeps_its_call_and_fields_and_claudes_thinking_goes():
    calls = [{"name": "look", "args": {}, "id": name} for name in ("big", "call_0")]
    reply = lc.AIMessage([THINKING, text("Looking.")], tool_calls=calls, additional_kwargs={"kept": True})
    results = [lc.ToolMessage("small", tool_call_id="call_0"), lc.ToolMessage(HUGE, tool_call_id="big", status="error")]
    *_, called, small, big = langchain_sends(
        lc.convert_to_messages([*CHAT, ("user", "More."), reply, *results])
    ).messages
    assert called == reply.model_copy(update={"content": [text("Looking.")]}) and reply.content[0] == THINKING
    assert small is results[0]
    assert (big.status, big.tool_call_id, results[1].content) == ("error", "big", HUGE)
    assert big.content.startswith("aisle 99 shelf 0:") and len(big.content) < 8_000


def test_a_callers_own_thread_read_is_left_alone():
    @tool
    def thread_read(item_id: str) -> str:
        """Read from the caller's own server."""
        return item_id

    sent = langchain_sends(lc.convert_to_messages([*CHAT, ("user", "More.")]), tools=[thread_read])
    assert sent.tools == [thread_read] and "thread_read" not in str(sent.messages)


def test_read_tools_work_beside_the_agents_own_tools_and_structured_output(provider, monkeypatch):
    def respond(body):
        provider.requests.append(body)
        functions = [
            {"name": "thread_search", "arguments": '{"query": "zircon"}'},
            {"name": "look", "arguments": '{"aisle": 1}'},
        ]
        if len(provider.requests) > 1:
            functions = [{"name": "Seal", "arguments": '{"number": 4417}'}]
        return 200, {"tool_calls": [{"id": it["name"], "type": "function", "function": it} for it in functions]}

    class Seal(BaseModel):
        number: int

    monkeypatch.setattr(provider, "respond", respond)
    setup = LangChain(provider.url)
    agent = create_agent(
        setup.model("small", provider.url, 8_000), setup.tools, response_format=Seal, middleware=[setup.adapter]
    )
    assert agent.invoke({"messages": [*CHAT, ("user", "Seal?")]})["structured_response"] == Seal(number=4417)
    results = {it["tool_call_id"]: it["content"] for it in provider.requests[1]["messages"][-2:]}
    assert results["look"] == "empty" and "Z4417" in results["thread_search"]
    assert sorted(tool_names(provider.requests[1])) == ["Seal", "look", "thread_read", "thread_search"]


async def test_pydantic_ai_keeps_its_system_prompt_instructions_and_the_new_image():
    history = list(map(as_pydantic, CHAT))
    history[0].parts = [pai.SystemPromptPart("Be brief."), *history[0].parts]
    thinking = pai.ThinkingPart("Hm.", signature="sig", provider_name="anthropic")
    history[-1] = pai.ModelResponse([thinking, *history[-1].parts], model_name="claude-sonnet-4-5")
    image = pai.BinaryContent(PNG, media_type="image/png")
    sent, info = await pydantic_ai_sends(history, ["This?", image], instructions="Answer in French.")
    assert sent[0].parts[0] is history[0].parts[0] and sent[-1].parts[0].content == ["This?", image]
    assert info.instructions == sent[-1].instructions == "Answer in French."
    assert sent[-2].parts == history[-1].parts[1:]
    assert "You audit" not in str(sent) and "shortened to fit" in str(sent)


async def test_a_result_that_shares_a_message_with_the_new_turn_goes_with_its_call():
    """The call alone is too large, so the cut falls inside the last message."""
    call = pai.ModelResponse([pai.ToolCallPart("write", {"text": HUGE}, "c1")])
    last = pai.ModelRequest([pai.ToolReturnPart("write", "saved", "c1"), pai.UserPromptPart("Next.")])
    sent, _ = await pydantic_ai_sends([*map(as_pydantic, CHAT[:1]), call, last])
    assert [part.content for part in sent[-1].parts] == ["Next."]
    assert all(message.parts for message in sent) and "tool_call_id" not in str(sent)


@pytest.mark.parametrize("framework", ["langchain", "pydantic-ai"])
async def test_the_image_being_worked_on_stays_through_a_long_tool_loop(framework):
    loop = [message for message in CHAT[1:] if message["role"] == "tool" or "tool_calls" in message]
    if framework == "langchain":
        sent = langchain_sends(lc.convert_to_messages([lc.HumanMessage([text("Match this."), IMAGE]), *loop])).messages
        assert DATA_URL in str(sent[0].content)
    else:
        asked = pai.ModelRequest([pai.UserPromptPart(["Match this.", pai.BinaryContent(PNG, media_type="image/png")])])
        sent, _ = await pydantic_ai_sends([asked, *map(as_pydantic, loop)])
        assert [it.data for it in sent[0].parts[0].content if isinstance(it, pai.BinaryContent)] == [PNG]


async def test_litellm_keeps_a_tail_messages_own_fields_but_not_claudes_thinking():
    marked = {"role": "user", "content": [text("Go on.") | {"cache_control": {"type": "ephemeral"}}], "name": "ann"}
    thought = {"role": "assistant", "content": "Done.", "thinking_blocks": [THINKING], "reasoning_content": "Ask both."}
    request = {
        "model": "openai/small",
        "messages": [*CHAT, marked, thought, marked],
        "model_info": {"max_input_tokens": 8_000},
    }
    callback = HandoffCallback()
    sent = (await callback.async_pre_call_deployment_hook(request, CallTypes.acompletion))["messages"]
    assert sent[-3] is sent[-1] is marked and sent[-2] == {"role": "assistant", "content": "Done."}
    assert len(json.dumps(sent)) < len(json.dumps(request["messages"])) / 3
