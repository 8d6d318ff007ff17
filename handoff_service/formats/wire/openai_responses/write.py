"""OpenAI Responses. Items get no `id`: an `fc_` id would need the reasoning item that it was issued with."""

from handoff_service.formats.wire.common.turns import Json, Media, Request, Tool, ToolResult, UserTurn


def payload(request: Request) -> Json:
    items: list[Json] = []
    for turn in request.turns:
        if isinstance(turn, UserTurn):
            content = [*map(_media, turn.media), {"type": "input_text", "text": turn.text}] if turn.media else turn.text
            items.append({"type": "message", "role": "user", "content": content})
            continue
        for passage in turn.passages:
            items += passage.state
            if passage.texts:
                items.append({"type": "message", "role": "assistant", "content": passage.text})
        items += (
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments_json}
            for call in turn.calls
        )
        items += map(answer, turn.results)
    system: Json = {"instructions": request.system} if request.system else {}
    return system | {"input": items} | ({"tools": tools(request.tools)} if request.tools else {})


def tools(definitions: list[Tool]) -> list[Json]:
    """Strict mode is this API's default, and would refuse a schema with optional properties."""
    return [
        tool.original or {"type": "function", **tool.declared("parameters"), "strict": tool.strict} | tool.extra
        for tool in definitions
    ]


def answer(result: ToolResult) -> Json:
    text = [{"type": "input_text", "text": result.text}] if result.text else []
    output = [*text, *map(_media, result.media)] if result.media else result.text
    return {"type": "function_call_output", "call_id": result.id, "output": output}


def _media(media: Media) -> Json:
    if media.is_image:
        return {"type": "input_image", "image_url": media.link, "detail": "auto"}
    if media.url:
        return {"type": "input_file", "file_url": media.url}
    return {"type": "input_file", "filename": media.name or "document.pdf", "file_data": media.link}
