"""The frameworks read these as they are imported. With them, nothing is called but the tests' own servers."""

import os

os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_MODE="PRODUCTION",  # reads no .env file
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)
