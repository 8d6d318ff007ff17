"""How pi is started on a handoff."""

import json
from pathlib import Path
from uuid import uuid4

from handoff_service.core.thread.items import Role
from handoff_service.formats.agents.common.find import LogSearch
from handoff_service.formats.agents.common.launch import (
    ANY_MODEL,
    MCP_PREFIX,
    SERVER_NAME,
    Invocation,
    Launcher,
    Preferences,
    Session,
    Start,
    json_lines,
    timestamp,
)
from handoff_service.formats.agents.common.output_cap import OutputCap
from handoff_service.formats.agents.common.settings import read_settings, setting, size_setting
from handoff_service.formats.parsing.values import label, section

_RESERVE = 16_384
_WINDOW = 128_000
_NONE_USED = {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0}
_REPLY = {"stopReason": "stop", "usage": _NONE_USED | {"totalTokens": 0, "cost": _NONE_USED | {"total": 0}}}
"""The interface crashes on a reply without usage."""


def _invoke(start: Start) -> Invocation:
    """pi asks for no approvals. An extension adds the server, and `direct` makes the first request wait for it."""
    arguments, files = [], {}
    if start.server:
        server = {"command": start.server[0], "args": start.server[1:], "exposure": "direct"}
        path = start.private_folder / "handoff.js"
        files[path] = f'export default (pi) => pi.registerMcpServer("{SERVER_NAME}", {json.dumps(server)});\n'
        arguments += ["--extension", str(path)]
    if not start.turns:
        return Invocation([*arguments, start.prompt], files=files)
    session = _session(start)
    return Invocation([*arguments, "--fork", str(session.path), "--", start.prompt], files=files, session=session)


def _session(start: Start) -> Session:
    """`--fork` copies it among pi's own sessions."""
    time, milliseconds = timestamp(start.time), int(start.time.timestamp() * 1000)
    records: list[object] = [
        {"type": "session", "version": 3, "id": str(uuid4()), "timestamp": time, "cwd": str(start.project)}
    ]
    provider, slash, model = start.preferences.model.partition("/")
    reply = _REPLY | ({"provider": provider, "model": model} if slash else {})  # pi warns of a reply without them
    for number, (role, text, images) in enumerate(start.turns):
        shown = ({"type": "image", "mimeType": image.media_type, "data": image.data} for image in images)
        message = {"role": role, "content": [{"type": "text", "text": text}, *shown], "timestamp": milliseconds}
        links = {"id": f"{number:08x}", "parentId": f"{number - 1:08x}" if number else None}
        body = message | reply if role is Role.ASSISTANT else message
        records.append({"type": "message", **links, "timestamp": time, "message": body})
    return Session(start.private_folder / "session.jsonl", json_lines(records))


def _preferences(user: LogSearch, project: Path, model: str) -> Preferences:
    folder = user.folder("PI_CODING_AGENT_DIR", user.home / ".pi" / "agent")
    settings = read_settings(folder / "settings.json", project / ".pi/settings.json")
    if not model and settings.get("defaultModel"):
        model = "/".join(filter(None, (label(settings.get(key)) for key in ("defaultProvider", "defaultModel"))))
    windows = []
    for name, provider in section(read_settings(folder / "models.json").get("providers")).items():
        listed = section(provider).get("models")
        for entry in map(section, listed if isinstance(listed, list) else []):
            if model in (entry.get("id"), f"{name}/{entry.get('id')}"):
                windows.append(size_setting(entry, "contextWindow") or _WINDOW)
    window, reserve = min(windows, default=0), size_setting(settings, "compaction", "reserveTokens")
    compacts = window and reserve and setting(settings, "compaction", "enabled") is not False
    return Preferences(model, window, max(1, window - reserve) if compacts else 0)


LAUNCHER = Launcher(
    "pi",
    _invoke,
    model=ANY_MODEL,
    window=_WINDOW,
    compacts_at=lambda window: window - _RESERVE,
    output_cap=OutputCap(50 * 1024, line_chars=10_000),
    tool_prefix=MCP_PREFIX,
    preferences=_preferences,
)
