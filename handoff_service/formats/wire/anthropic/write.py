"""Anthropic Messages."""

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
    for turn in request.turns:
        if isinstance(turn, RecordedTurn):
            messages += turn.messages
            continue
        if isinstance(turn, UserTurn):
            content = [*map(_media, turn.media), {"type": "text", "text": turn.text}] if turn.media else turn.text
            messages.append({"role": "user", "content": content})
            continue
        messages.append({"role": "assistant", "content": _reply(turn)})
        if turn.results:
            messages.append(answer(*turn.results))
    system: Json = {"system": request.system} if request.system else {}
    return system | {"messages": messages} | ({"tools": tools(request.tools)} if request.tools else {})


def tools(definitions: list[Tool]) -> list[Json]:
    return [tool.original or tool.declared("input_schema") | tool.extra for tool in definitions]


def answer(*results: ToolResult) -> Json:
    blocks = [
        {"type": "tool_result", "tool_use_id": result.id, "content": _result(result)}
        | ({"is_error": True} if result.is_error else {})
        for result in results
    ]
    return {"role": "user", "content": blocks}


def _result(result: ToolResult) -> str | list[Json]:
    text = [{"type": "text", "text": result.text}] if result.text else []
    return [*text, *map(_media, result.media)] if result.media else result.text


def _reply(reply: AssistantTurn) -> str | list[Json]:
    if not reply.calls and not reply.passages[0].state:
        return reply.passages[0].text
    blocks: list[Json] = []
    for passage in reply.passages:
        blocks += passage.state
        if passage.texts:
            blocks.append({"type": "text", "text": passage.text})
    return blocks + [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in reply.calls]


def _media(media: Media) -> Json:
    inline = {"type": "base64", "media_type": media.media_type, "data": media.base64}
    source = {"type": "url", "url": media.url} if media.url else inline
    return {"type": "image" if media.is_image else "document", "source": source}
