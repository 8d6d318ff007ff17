"""OpenAI Responses. Items get no `id`: an `fc_` id would need the reasoning item that it was issued with."""

from handoff_service.formats.wire.common.turns import Json, Media, RecordedTurn, Request, Tool, ToolResult, UserTurn


def payload(request: Request) -> Json:
    items: list[Json] = []
    for turn in request.turns:
        if isinstance(turn, RecordedTurn):
            items += turn.messages
            continue
        if isinstance(turn, UserTurn):
            content = [*map(_media, turn.media), {"type": "input_text", "text": turn.text}] if turn.media else turn.text
            items.append({"type": "message", "role": "user", "content": content})
            continue
        for passage in turn.passages:
            items += passage.state
            if passage.texts:
                phase = {"phase": passage.phase} if passage.phase else {}
                items.append({"type": "message", "role": "assistant", "content": passage.text} | phase)
        items += (
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments_json}
            | ({"namespace": call.namespace} if call.namespace else {})
            for call in turn.calls
        )
        items += map(answer, turn.results)
    if request.turns and isinstance(request.turns[-1], UserTurn):
        _match_spelling(items)
    system: Json = {"instructions": request.system} if request.system else {}
    return system | {"input": items} | ({"tools": tools(request.tools)} if request.tools else {})


def _match_spelling(items: list[Json]) -> None:
    """A new turn leaves out its type if the caller's do, so that it is the same once the caller has recorded it."""
    asked = (item for item in reversed(items) if item.get("role") == "user")
    last, earlier = next(asked, None), next(asked, None)
    if last and earlier and "type" not in earlier:
        del last["type"]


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
