"""Helps a format say whether a message is well formed in it."""

from collections.abc import Callable

from handoff_service.formats.parsing.values import Record, label, section

CHAT_KEYS = frozenset({"tool_calls", "function_call", "name", "refusal", "reasoning_content", "thinking_blocks"})
"""Fields that mark a message as one of OpenAI's chat format."""

OPENAI_BLOCKS = frozenset({"image_url", "input_audio", "file", "refusal"})
RESPONSES_BLOCKS = frozenset({"input_text", "output_text", "input_image", "input_file"})


def all_blocks(content: object, is_legal: Callable[[str, Record], bool]) -> bool:
    """Whether `content` is a list of one or more objects, each of which is legal, given its type."""
    if not (content and isinstance(content, list | tuple)):
        return False
    return all(block and is_legal(label(block.get("type")), block) for block in map(section, content))


def is_blank(value: object) -> bool:
    return not isinstance(value, str) or not value or value.isspace()
