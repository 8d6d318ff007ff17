"""The messages of OpenCode 2, restated in the shape of version 1, which the reader knows."""

from handoff_service.formats.parsing.values import Record, first, label, mapping, section, sequence, text

_BOOKKEEPING = ("synthetic", "system", "skill", "idle")


def as_version_1(message: Record) -> Record | None:
    """None for a message that is no part of the conversation."""
    kind = text(message.get("type"))
    about = {key: message.get(key) for key in ("id", "time", "tokens")} | {"role": kind}
    if kind == "user":
        parts = [{"type": "text", "text": message.get("text")}, *map(_file, sequence(message.get("files")))]
    elif kind == "assistant":
        about |= {"modelID": section(message.get("model")).get("id"), "error": _error(section(message.get("error")))}
        parts = [_part(mapping(part)) for part in sequence(message.get("content"))]
    elif kind == "compaction" and message.get("status") in (None, "completed"):
        about |= {"role": "assistant", "summary": True, "tokens": None}
        parts = [{"type": "text", "text": message.get("summary")}]
    elif kind == "shell":
        output = message.get("output")
        state: Record = {"input": {"command": message.get("command")}, "metadata": {"exit": message.get("exit")}}
        state |= {"status": "running" if message.get("status") == "running" else "completed"}
        state |= {"output": section(output).get("output", label(output))}
        about["role"], parts = "assistant", [{"type": "tool", "tool": "bash", "callID": about["id"], "state": state}]
    elif kind in (*_BOOKKEEPING, "compaction") or kind.endswith(("-switched", "-selected")):
        return None
    else:
        parts = []
    return {"info": about, "parts": parts}


def _part(part: Record) -> Record:
    if part.get("type") != "tool":
        return part
    state = mapping(part.get("state"))
    content = [mapping(block) for block in sequence(state.get("content"))]
    texts = [label(section(state.get("error")).get("message")) or label(state.get("error"))]
    texts += (text(block.get("text")) for block in content)
    files = [_file(block) for block in content if block.get("type") == "file"]
    state = state | {"output": "\n".join(filter(None, texts)), "attachments": files}
    return {"type": "tool", "tool": part.get("name"), "callID": part.get("id"), "state": state}


def _file(value: object) -> Record:
    file = mapping(value)
    url = (
        f"data:{label(file.get('mime'))};base64,{text(file['data'])}" if file.get("data") else first(file, "uri", "url")
    )
    return {"type": "file", "filename": file.get("name"), "mime": file.get("mime"), "url": url}


def _error(error: Record) -> Record:
    name = "MessageAbortedError" if error.get("type") == "aborted" else error.get("type")
    return {"name": name, "data": error}
