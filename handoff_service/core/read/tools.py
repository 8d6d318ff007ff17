"""The definitions of the receiving model's tools. They are paid for in every request, so they are terse."""

from handoff_service.core.read.slices import READ_TOOL, SEARCH_TOOL
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.text import compact_json


def _schema(required: list[str], **properties: tuple[str, str]) -> str:
    described = {name: {"type": kind, "description": text} for name, (kind, text) in properties.items()}
    return compact_json({"type": "object", "properties": described, "required": required})


_THREAD_ID = ("string", "From the handoff note.")

READ_TOOLS = (
    ToolDefinition(
        READ_TOOL,
        "Read an item of the conversation's history, or list items if no item_id is given.",
        _schema(
            ["thread_id"],
            thread_id=_THREAD_ID,
            item_id=("string", 'Such as "#42". "work" gives the record of files, commands and failures.'),
            text_offset=("integer", "The character to start at."),
            max_chars_per_item=("integer", "The most characters to return."),
            after_position=("integer", "List the items after this one."),
        ),
    ),
    ToolDefinition(
        SEARCH_TOOL,
        "Search the conversation's whole history. Returns snippets with the item_id to read.",
        _schema(
            ["thread_id", "query"],
            thread_id=_THREAD_ID,
            query=("string", "Words, a name, a path or an error."),
            kind=("string", 'Only "user" or "assistant" messages, or "tool" activity.'),
            exact=("boolean", "Only this phrase."),
            newest_first=("boolean", "Not best first."),
        ),
    ),
)

PROPOSE_TOOL = ToolDefinition(
    "knowledge_propose",
    "Keep a short note that later conversations in this project will need.",
    _schema(
        ["thread_id", "title", "text"],
        thread_id=_THREAD_ID,
        title=("string", "A few words."),
        text=("string", "The note, which must make sense by itself."),
        category=("string", "Such as decision, preference or trap."),
        item_id=("string", 'The item that it rests on, such as "#42".'),
    ),
)
