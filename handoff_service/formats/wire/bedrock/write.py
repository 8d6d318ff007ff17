"""Amazon Bedrock Converse, as its JSON body: `bytes` fields hold base64."""

from collections.abc import Iterator
from itertools import count

from handoff_service.formats.wire.bedrock.rules import DOCUMENT_FORMATS
from handoff_service.formats.wire.common.turns import (
    AssistantTurn,
    Json,
    Media,
    RecordedTurn,
    Request,
    Tool,
    ToolResult,
    UserTurn,
)


def payload(request: Request) -> Json:
    messages: list[Json] = []
    numbers = count(1)
    for turn in request.turns:
        if isinstance(turn, RecordedTurn):
            messages += turn.messages
            continue
        if isinstance(turn, UserTurn):
            content = [*(_media(media, numbers) for media in turn.media), {"text": turn.text}]
            messages.append({"role": "user", "content": content})
            continue
        messages.append({"role": "assistant", "content": _reply(turn)})
        if turn.results:
            messages.append(answer(*turn.results, numbers=numbers))
    system: Json = {"system": [{"text": request.system}]} if request.system else {}
    return system | {"messages": messages} | ({"toolConfig": {"tools": tools(request.tools)}} if request.tools else {})


def tools(definitions: list[Tool]) -> list[Json]:
    return [tool.original or {"toolSpec": _spec(tool)} for tool in definitions]


def _spec(tool: Tool) -> Json:
    return tool.declared("inputSchema") | {"inputSchema": {"json": tool.schema}} | tool.extra


def answer(*results: ToolResult, numbers: Iterator[int] | None = None) -> Json:
    numbers = numbers or count(1)
    blocks = [
        {"toolUseId": result.id, "content": _result(result, numbers)} | ({"status": "error"} if result.is_error else {})
        for result in results
    ]
    return {"role": "user", "content": [{"toolResult": block} for block in blocks]}


def _result(result: ToolResult, numbers: Iterator[int]) -> list[Json]:
    return [*([{"text": result.text}] if result.text else []), *(_media(media, numbers) for media in result.media)]


def _reply(reply: AssistantTurn) -> list[Json]:
    blocks: list[Json] = []
    for passage in reply.passages:
        blocks += passage.state
        if passage.texts:
            blocks.append({"text": passage.text})
    return blocks + [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.arguments}} for c in reply.calls]


def _media(media: Media, numbers: Iterator[int]) -> Json:
    """Documents are numbered: their names must differ, and may not even hold a full stop."""
    source = {"s3Location": {"uri": media.url}} if media.url else {"bytes": media.base64}
    if media.is_image:
        return {"image": {"format": media.media_type.removeprefix("image/"), "source": source}}
    name = f"Document {next(numbers)}"
    return {"document": {"format": DOCUMENT_FORMATS[media.media_type], "name": name, "source": source}}
