"""The errors that the real frameworks raise get the provider's verdict, however they are wrapped."""

import pytest

from handoff_service import classify_error
from tests.frameworks.provider import LIMIT


def through_litellm(url, model, text):
    import litellm

    messages = [{"role": "user", "content": text}]
    litellm.completion(f"openai/{model}", messages, api_base=url, api_key="unused", max_retries=0)


def through_langchain(url, model, text):
    from langchain_openai import ChatOpenAI

    ChatOpenAI(model=model, base_url=url, api_key="unused", max_retries=0).invoke(text)


@pytest.mark.parametrize("send", [through_litellm, through_langchain])
def test_a_rate_limit_is_a_switch_and_an_overflow_is_not(provider, send):
    verdicts = []
    for model in ("busy", "small"):
        with pytest.raises(Exception, match=r"Rate limit|maximum context") as caught:
            send(provider.url, model, "word " * LIMIT)
        verdicts.append(classify_error(caught.value))
    assert [(verdict.switch, verdict.limit) for verdict in verdicts] == [(True, None), (False, LIMIT)]
