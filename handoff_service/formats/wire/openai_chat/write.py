"""OpenAI Chat Completions, which most local servers speak too."""

from handoff_service.formats.wire.common.turns import (
    AssistantTurn,
    Call,
    Json,
    Media,
    RecordedTurn,
    Request,
    Tool,
    ToolResult,
    UserTurn,
)

SOUND_FORMATS = {"audio/wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


def payload(request: Request) -> Json:
    messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    for turn in request.turns:
        if isinstance(turn, RecordedTurn):
            messages += turn.messages
        elif isinstance(turn, UserTurn):
            content = [*map(_media, turn.media), {"type": "text", "text": turn.text}] if turn.media else turn.text
            messages.append({"role": "user", "content": content})
        else:
            messages.append(_reply(turn, request.unsigned_reply))
            messages += map(answer, turn.results)
    return {"messages": messages} | ({"tools": tools(request.tools)} if request.tools else {})


def tools(definitions: list[Tool]) -> list[Json]:
    return [it.original or {"type": "function", "function": it.declared("parameters")} | it.extra for it in definitions]


def answer(result: ToolResult) -> Json:
    return {"role": "tool", "tool_call_id": result.id, "content": result.text}


def _reply(reply: AssistantTurn, unsigned: Json) -> Json:
    """State in this format is extra fields of the message, such as `reasoning_content`."""
    text = "\n\n".join(passage.text for passage in reply.passages if passage.texts)
    message: Json = {"role": "assistant", "content": text or None}
    if reply.calls:
        message["tool_calls"] = [_call(call) for call in reply.calls]
    state = {key: value for passage in reply.passages for block in passage.state for key, value in block.items()}
    return message | {key: value for key, value in (unsigned | state).items() if key not in message}


def _call(call: Call) -> Json:
    function = {"name": call.name, "arguments": call.arguments_json}
    return call.signature | {"id": call.id, "type": "function", "function": function}


def _media(media: Media) -> Json:
    if media.is_image:
        return {"type": "image_url", "image_url": {"url": media.link}}
    if format := SOUND_FORMATS.get(media.media_type):
        return {"type": "input_audio", "input_audio": {"data": media.base64, "format": format}}
    return {"type": "file", "file": {"filename": media.name or "document.pdf", "file_data": media.link}}
