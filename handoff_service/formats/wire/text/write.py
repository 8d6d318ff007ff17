"""One prompt, for a target that takes nothing else. It adds no role labels: a handoff's steps carry their own."""

from handoff_service.formats.wire.common.turns import Json, RecordedTurn, Request, Tool, ToolResult, UserTurn


def payload(request: Request) -> Json:
    texts: list[str] = []
    for turn in request.turns:
        assert not isinstance(turn, RecordedTurn)  # nothing is recorded in this format
        texts += turn.texts if isinstance(turn, UserTurn) else turn.passages[0].texts
    return {"text": "\n\n".join(texts)}


def tools(definitions: list[Tool]) -> list[Json]:
    return []


def answer(result: ToolResult) -> Json:
    return {"text": result.text}
