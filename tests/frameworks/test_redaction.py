"""With `redact`, no adapter sends a secret: not in a request that fits, nor in one that is cut, nor after a failure."""

import base64
import json
from contextlib import suppress
from copy import deepcopy

import litellm
import pytest
from langchain_core.messages import AIMessage
from pydantic_ai import messages as pai

from handoff_service.integrations import fitter
from handoff_service.integrations.litellm import HandoffCallback, NotRedacted
from handoff_service.redaction.redactor import Redactor
from tests.frameworks.agents import ALL
from tests.frameworks.provider import conversation
from tests.frameworks.test_adapters import fresh_litellm as fresh_litellm
from tests.support.secrets import leaked, made_up_secrets

PLANTED = made_up_secrets(3)
KEY = PLANTED[0]
ASKED = [{"role": "system", "content": PLANTED[1].line}, {"role": "user", "content": KEY.line}]


def with_secrets(chat):
    chat = deepcopy(chat)
    results = [message for message in chat if message["role"] == "tool"]
    for message in (chat[0], results[0], results[-1]):
        message["content"] += "".join(f"\n{it.line}" for it in PLANTED)
    call = [message for message in chat if message.get("tool_calls")][-1]["tool_calls"][0]
    call["function"]["arguments"] = json.dumps({"aisle": 1, "note": "\n".join(it.line for it in PLANTED)})
    return chat


def sent(provider):
    return json.dumps(provider.sent_to("busy") + provider.sent_to("small"))


@pytest.mark.parametrize("framework", ALL)
async def test_secrets_are_hidden_whether_or_not_the_request_fits(provider, framework):
    await framework(provider.url, {"redact": True}).ask(with_secrets(conversation()), stream=True)
    whole, cut = provider.sent_to("busy")[0], provider.sent_to("small")[0]
    assert len(json.dumps(cut)) < len(json.dumps(whole)) / 2
    assert leaked(PLANTED, sent(provider)) == [] and "[REDACTED:jwt:" in json.dumps(cut)
    calls = [call for message in whole["messages"] for call in message.get("tool_calls") or ()]
    assert any("[REDACTED:" in json.loads(call["function"]["arguments"]).get("note", "") for call in calls)


@pytest.mark.parametrize("framework", ALL)
@pytest.mark.parametrize("broken", [(Redactor, "text"), (fitter, "fit")], ids=["redacting", "fitting"])
async def test_a_failure_is_raised(provider, framework, broken, monkeypatch):
    monkeypatch.setattr(*broken, lambda *_, **__: 1 / 0)
    with pytest.raises(Exception, match=r"division by zero|_Unsendable|FallbackModel"):
        await framework(provider.url, {"redact": True}).ask(with_secrets(conversation(aisles=2)))
    assert leaked(PLANTED, sent(provider)) == [] and not provider.sent_to("small")


@pytest.mark.parametrize("name", ["openai", "azure", "anthropic", "gemini", "ollama", "ollama_chat", "hosted_vllm"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_synchronous_call_is_redacted(provider, name, stream, monkeypatch):
    monkeypatch.setenv("OLLAMA_API_BASE", provider.url)  # where LiteLLM asks about the model
    litellm.callbacks = [HandoffCallback(redact=True)]
    with suppress(Exception):  # the server answers in another provider's format
        options = {"api_base": provider.url, "api_key": "unused", "max_retries": 0, "stream": stream}
        list(litellm.completion(f"{name}/small", ASKED, **options))
    bodies = json.dumps(provider.requests)
    assert bodies.count("[REDACTED:anthropic-") >= 2 and leaked(PLANTED, bodies) == []


async def test_an_async_call_with_positional_arguments_is_redacted(provider):
    litellm.callbacks = [HandoffCallback(redact=True)]
    await litellm.acompletion("openai/small", ASKED, api_base=provider.url, api_key="unused")
    assert "[REDACTED:" in sent(provider) and leaked(PLANTED, sent(provider)) == []


def test_a_synchronous_call_that_cannot_be_changed_is_stopped(provider):
    litellm.callbacks = [HandoffCallback(redact=True)]
    with pytest.raises(NotRedacted, match="cohere"):
        litellm.completion("cohere_chat/small", ASKED, api_base=provider.url, api_key="unused")
    assert not provider.requests


def test_signed_thinking_is_dropped_and_files_are_read(caplog):
    def thinking(text):
        return {"type": "thinking", "thinking": text, "signature": "c2lnbmVk"}

    file = base64.b64encode(KEY.line.encode()).decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": file}}
    messages = [
        AIMessage([thinking(KEY.line), thinking("harmless")]),
        pai.ModelResponse([pai.ThinkingPart(KEY.line, signature="c2lnbmVk"), pai.TextPart("Yes.")]),
        pai.BinaryContent(KEY.line.encode(), media_type="text/plain"),
        {"file_data": f"data:text/plain;base64,{file}"},
        image,
    ]
    hidden = fitter.Fitter(None, redact=True).redacted(messages)
    assert hidden[0].content == [thinking("harmless")] and hidden[1].parts == [pai.TextPart("Yes.")]
    assert b"[REDACTED:" in hidden[2].data and b"[REDACTED:" in base64.b64decode(hidden[3]["file_data"].split(",")[1])
    assert hidden[4] is image and len(messages[0].content) == 2
    assert "dropped signed reasoning that holds a secret (2)" in caplog.text
