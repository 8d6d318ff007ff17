"""From a handoff in the Chat Completions format, whose messages alternate, to the turns of a native session."""

import json
import re
from typing import Any

from handoff_service.core.request.note import OPENING
from handoff_service.core.thread.items import Role
from handoff_service.formats.agents.common.launch import Image, SessionNotWritten, Turn

_IMAGE = re.compile(r"data:(image/[\w.+-]+);base64,")


def session_turns(payload: str, advice: str) -> tuple[list[Turn], list[str]]:
    """The turns, which end on the new request, and warnings. `advice` is added to the note that opens the first."""
    turns, system_prompts, unfit = [], [], 0
    for message in json.loads(payload)["messages"]:
        content = message["content"]
        parts = [{"text": content}] if isinstance(content, str) else content
        text = "\n\n".join(part["text"] for part in parts if "text" in part)
        attached = [_image(part) for part in parts if "text" not in part]
        unfit += attached.count(None)
        if message["role"] in tuple(Role):
            turns.append(Turn(Role(message["role"]), text, [image for image in attached if image]))
        else:
            system_prompts.append(text)

    note, newline, rest = turns[0].text.partition("\n")
    marker, opening, _ = note.partition(f" {OPENING} ")
    if len(turns) == 1 or not opening or " " in marker:
        raise SessionNotWritten("the handoff does not open on the thread's history")
    note = f"{note} {advice}"
    # The agent has a system prompt of its own, so the thread's is shown as history, and must not pass for a label.
    for text in system_prompts:
        quoted = text.replace(f"{marker} ", f"{marker}\N{NO-BREAK SPACE}")
        note += f"\n\n{marker} system prompt of that conversation\n{quoted}"
    turns[0] = turns[0]._replace(text=note + newline + rest)
    return turns, [f"a session cannot hold documents or linked images, so {unfit:,} were left out"] if unfit else []


def _image(part: dict[str, Any]) -> Image | None:
    url = part.get("image_url", {}).get("url", "")
    return Image(found[1], url[found.end() :]) if (found := _IMAGE.match(url)) else None
