"""Each framework set up as its users would: a first model, a fallback, and the adapter's one line or not.

Each `ask` takes chat messages and gives the answer's text. It checks that the history which it was given is unchanged.
"""

import json
from copy import deepcopy

import anyio
import litellm
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_core.messages import convert_to_messages
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai import messages as pai
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from handoff_service.integrations.langchain import HandoffMiddleware
from handoff_service.integrations.litellm import HandoffCallback
from handoff_service.integrations.pydantic_ai import HandoffCapability
from tests.frameworks.provider import LIMIT, QUESTION, SYSTEM, TOOLS


def look(aisle: int) -> str:
    """List an aisle."""
    return "empty"


class Setup:
    """`window` is what the framework knows of the fallback. `adapter` holds the adapter's options, or is None."""

    reads_back = True

    def __init__(self, url, adapter=(), *, window=LIMIT, first="busy", fallback_url=None, max_tokens=None, tools=True):
        self.adapter = None if adapter is None else self.adapter_class(**dict(adapter))
        self.max_tokens, self.tools = max_tokens, [look] if tools else []
        self.build(self.model(first, url, None), self.model("small", fallback_url or url, window))


class LangChain(Setup):
    adapter_class = HandoffMiddleware

    def model(self, name, url, window):
        profile = {"max_input_tokens": window} if window else None
        # The collector would close a connection that is kept alive, on the event loop of some later test.
        options = {"default_headers": {"Connection": "close"}, "max_retries": 0, "max_tokens": self.max_tokens}
        return ChatOpenAI(model=name, base_url=url, api_key="unused", profile=profile, **options)

    def build(self, first, small):
        middleware = [ModelFallbackMiddleware(small), *filter(None, [self.adapter])]
        self.agent = create_agent(first, self.tools, system_prompt=SYSTEM, middleware=middleware)

    async def ask(self, chat, stream=False):
        history = convert_to_messages([*chat, ("user", QUESTION)])
        said = [message.content for message in history]
        state = await self.run({"messages": history}, ["messages", "values"] if stream else ["values"])
        assert [message.content for message in state["messages"][: len(said)]] == said
        return state["messages"][-1].text

    async def run(self, state, modes):
        return [value async for mode, value in self.agent.astream(state, stream_mode=modes) if mode == "values"][-1]


class LangChainSync(LangChain):
    async def run(self, state, modes):
        return [value for mode, value in self.agent.stream(state, stream_mode=modes) if mode == "values"][-1]


class PydanticAI(Setup):
    adapter_class = HandoffCapability

    def model(self, name, url, window):
        provider = OpenAIProvider(openai_client=AsyncOpenAI(base_url=url, api_key="unused", max_retries=0))
        settings = {"max_tokens": self.max_tokens} if self.max_tokens else None
        return OpenAIChatModel(
            name, provider=provider, profile={"context_window": window} if window else None, settings=settings
        )

    def build(self, first, small):
        self.agent = self.agent_of(FallbackModel(first, small))

    def agent_of(self, model, *capabilities):
        capabilities = [*capabilities, *filter(None, [self.adapter])]
        return pydantic_ai.Agent(model, instructions=SYSTEM, tools=self.tools, capabilities=capabilities)

    async def ask(self, chat, stream=False):
        history = list(map(as_pydantic, chat))
        before = [deepcopy(message.parts) for message in history]
        if stream:
            async with self.agent.run_stream(QUESTION, message_history=history) as result:
                answer = await result.get_output()
        else:
            result = await self.agent.run(QUESTION, message_history=history)
            answer = result.output
        assert [it.parts for it in history] == [it.parts for it in result.all_messages()[: len(chat)]] == before
        return answer


class PydanticAICapability(PydanticAI):
    def build(self, first, small):
        self.agent = self.agent_of(first, ModelFallback(small))


def as_pydantic(message):
    if message["role"] == "user":
        return pai.ModelRequest([pai.UserPromptPart(message["content"])], instructions=SYSTEM)
    if message["role"] == "tool":
        return pai.ModelRequest([pai.ToolReturnPart("look", message["content"], message["tool_call_id"])])
    calls = [pai.ToolCallPart("look", it["function"]["arguments"], it["id"]) for it in message.get("tool_calls", ())]
    return pai.ModelResponse(calls or [pai.TextPart(message["content"])])


def deployment(name, url, window=None):
    """An entry of LiteLLM's `model_list`."""
    parameters = {"model": f"openai/{name}", "api_base": url, "api_key": "unused", "max_retries": 0}
    return {
        "model_name": name,
        "litellm_params": parameters,
        "model_info": {"max_input_tokens": window} if window else {},
    }


class LiteLLM(Setup):
    adapter_class, reads_back = HandoffCallback, False
    model = staticmethod(deployment)

    def build(self, first, small):
        self.first = first["model_name"]
        options = {"num_retries": 0, "retry_policy": {"BadRequestErrorRetries": 1}, "disable_cooldowns": True}
        self.router = litellm.Router([first, small], fallbacks=[{self.first: ["small"]}], **options)

    async def ask(self, chat, stream=False):
        litellm.callbacks = [self.adapter] if self.adapter else []
        messages = [{"role": "system", "content": SYSTEM}, *chat, {"role": "user", "content": QUESTION}]
        before = json.dumps(messages)
        tools = TOOLS if self.tools else None
        choices = await self.run(
            model=self.first, messages=messages, tools=tools, stream=stream, max_tokens=self.max_tokens
        )
        assert json.dumps(messages) == before
        return "".join((choice.delta if stream else choice.message).content or "" for choice in choices)

    async def run(self, **request):
        response = await self.router.acompletion(**request)
        return [chunk.choices[0] async for chunk in response] if request["stream"] else response.choices


class LiteLLMSync(LiteLLM):
    async def run(self, **request):
        def call():
            response = self.router.completion(**request)
            return [chunk.choices[0] for chunk in response] if request["stream"] else response.choices

        return await anyio.to_thread.run_sync(call)


ASYNC = [LangChain, PydanticAI, LiteLLM]
ALL = [*ASYNC, LangChainSync, PydanticAICapability, LiteLLMSync]
