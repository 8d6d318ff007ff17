"""Gemini `generateContent`, with the keys of its REST body."""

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
    contents: list[Json] = []
    for turn in request.turns:
        if isinstance(turn, RecordedTurn):
            contents += turn.messages
            continue
        if isinstance(turn, UserTurn):
            contents.append({"role": "user", "parts": [*map(_media, turn.media), {"text": turn.text}]})
            continue
        contents.append({"role": "model", "parts": _reply(turn)})
        if turn.results:
            contents.append(answer(*turn.results))
    system: Json = {"systemInstruction": {"parts": [{"text": request.system}]}} if request.system else {}
    return system | {"contents": contents} | ({"tools": tools(request.tools)} if request.tools else {})


def tools(definitions: list[Tool]) -> list[Json]:
    """`parametersJsonSchema` takes JSON Schema, where `parameters` takes only a subset of OpenAPI."""
    functions = [it.original or it.declared("parametersJsonSchema") | it.extra for it in definitions if not it.builtin]
    builtin = [it.original for it in definitions if it.builtin and it.original]
    return [{"functionDeclarations": functions}, *builtin] if functions else builtin


def answer(*results: ToolResult) -> Json:
    return {"role": "user", "parts": [{"functionResponse": _response(result)} for result in results]}


def _response(result: ToolResult) -> Json:
    answered: Json = {"name": result.name, "response": {"error" if result.is_error else "output": result.text}}
    if result.media:
        answered["parts"] = list(map(_media, result.media))
    return _with_id(result.id, answered)


def _with_id(call_id: str, fields: Json) -> Json:
    """Gemini does not always give its own calls an id, and before version 3 is sent none."""
    return {"id": call_id, **fields} if call_id else fields


def _reply(reply: AssistantTurn) -> list[Json]:
    parts: list[Json] = []
    for passage in reply.passages:
        parts += passage.state
        if passage.texts:
            parts.append({"text": passage.text})
    parts += (
        c.signature | {"functionCall": _with_id(c.id, {"name": c.name, "args": c.arguments})} for c in reply.calls
    )
    return _with_signatures_placed(parts)


def _with_signatures_placed(parts: list[Json]) -> list[Json]:
    """A signature is a field of the part that it signs. As a part of its own it would be an empty one."""
    placed = []
    signature: Json = {}
    for part in parts:
        if "thoughtSignature" in part and not any(part[key] for key in part.keys() - {"thoughtSignature", "thought"}):
            signature = {"thoughtSignature": part["thoughtSignature"]}
        else:
            placed.append(part | signature)
            signature = {}
    return placed


def _media(media: Media) -> Json:
    if media.url:
        return {"fileData": {"mimeType": media.media_type, "fileUri": media.url}}
    return {"inlineData": {"mimeType": media.media_type, "data": media.base64}}
