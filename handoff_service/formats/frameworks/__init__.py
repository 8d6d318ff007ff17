"""Readers for the messages of agent frameworks. They go by shape, so no framework is imported."""

from handoff_service.formats.frameworks import ai_sdk, langchain, pydantic_ai

READERS = (langchain.READER, pydantic_ai.READER, ai_sdk.READER)
