"""The frameworks read these as they are imported. With them, nothing is called but the tests' own servers."""

import os

import pytest

from tests.frameworks.provider import serving

os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_LOCAL_BLOG_POSTS="True",
    LITELLM_LOCAL_POLICY_TEMPLATES="True",
    LITELLM_LOCAL_AUTOROUTER_PRESETS="True",
    LITELLM_MODE="PRODUCTION",  # reads no .env file
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)


@pytest.fixture(scope="session")
def server():
    with serving() as provider:
        yield provider


@pytest.fixture
def provider(server):
    server.requests.clear()
    server.states_limit, server.most_bytes = True, None
    return server
