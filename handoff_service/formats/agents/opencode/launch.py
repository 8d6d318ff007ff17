"""How OpenCode is started on a handoff."""

import json
import secrets
from pathlib import Path

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.thread.items import Role
from handoff_service.formats.agents.common.find import LogSearch
from handoff_service.formats.agents.common.launch import (
    ANY_MODEL,
    READ_ONLY_TOOLS,
    SERVER_NAME,
    SERVER_START_SECONDS,
    Invocation,
    Launcher,
    Preferences,
    Session,
    Start,
)
from handoff_service.formats.agents.common.output_cap import OutputCap
from handoff_service.formats.agents.common.settings import merge, parse_json, read_settings, setting, size_setting
from handoff_service.formats.parsing.values import label, section

_TOOL_PREFIX = f"{SERVER_NAME}_"
_MOST_OUTPUT = 32_000
_CONFIG_NAMES = ("opencode.json", "opencode.jsonc")
_NONE_USED = {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}


def _invoke(start: Start) -> Invocation:
    variables, files = _added_config(start)
    if not start.turns:
        return Invocation(["--prompt", start.prompt], variables, files)
    session = _session(start)
    arguments = ["--session", session.name]
    # The full interface ignores --prompt on a session. The small one sends it, to the model that the session names.
    if "/" in start.preferences.model:
        return Invocation(["--mini", *arguments, f"--prompt={start.prompt}"], variables, files, session)
    return Invocation(arguments, variables, files, session, to_type=start.prompt)


def _added_config(start: Start) -> tuple[dict[str, str], dict[Path, str]]:
    """Either variable adds a layer to the user's own config, so the one that is not in use is taken."""
    allowed: dict[str, object] = {} if start.turns else {"external_directory": {f"{start.folder}/*": "allow"}}
    config: dict[str, object] = {"permission": allowed}
    if start.server:
        allowed |= {_TOOL_PREFIX + tool: "allow" for tool in READ_ONLY_TOOLS}
        server = {"type": "local", "command": start.server, "timeout": SERVER_START_SECONDS * 1000}
        config["mcp"] = {SERVER_NAME: server}
    text, path = json.dumps(config), start.private_folder / "opencode.json"
    if not start.user.environ.get("OPENCODE_CONFIG_CONTENT"):  # this one also outranks a project's rules and servers
        return {"OPENCODE_CONFIG_CONTENT": text}, {}
    if not start.user.environ.get("OPENCODE_CONFIG"):
        return {"OPENCODE_CONFIG": str(path)}, {path: text}
    raise HandoffError(
        Reason.BAD_CONFIG, "unset OPENCODE_CONFIG or OPENCODE_CONFIG_CONTENT: the tools need one of them"
    )


def _session(start: Start) -> Session:
    """The file for `opencode import`. Its messages are dated just before now, so that new ones sort after them."""
    first = int(start.time.timestamp() * 1000) - len(start.turns)
    name, (provider, _, model) = _new_id("ses", ~(first << 12)), start.preferences.model.partition("/")
    named, folder = {"providerID": provider, "modelID": model}, str(start.project)
    messages, parent = [], ""
    for time, (role, text, images) in enumerate(start.turns, first):
        message = _new_id("msg", time << 12)
        info: dict[str, object] = {"id": message, "sessionID": name, "role": role, "agent": "build"}
        if role is Role.USER:
            info |= {"time": {"created": time}, "model": named}
            parent = message
        else:
            info |= {"time": {"created": time, "completed": time}, "parentID": parent, "mode": "build", **named}
            info |= {"path": {"cwd": folder, "root": folder}, "finish": "stop", "cost": 0, "tokens": _NONE_USED}
        parts = [{"type": "text", "text": text}]
        parts += ({"type": "file", "mime": image.media_type, "url": image.url} for image in images)
        for order, part in enumerate(parts, time << 12):
            part |= {"id": _new_id("prt", order), "sessionID": name, "messageID": message}
        messages.append({"info": info, "parts": parts})
    times = {"created": first, "updated": first + len(messages)}
    head = {"id": name, "slug": "handoff", "title": start.title, "version": "0", "time": times}
    path, text = start.private_folder / "session.json", json.dumps({"info": head, "messages": messages})
    return Session(path, text, name, ("import", str(path)), ("session", "delete", name))


def _new_id(prefix: str, order: int) -> str:
    """OpenCode sorts by an id's first 48 bits, and silently skips a message whose id it already has."""
    return f"{prefix}_{order % 2**48:012x}{secrets.token_hex(7)}"


def _preferences(user: LogSearch, project: Path, model: str) -> Preferences:
    """The model is the configured one, or else the one last used, as in OpenCode."""
    home = user.folder("XDG_CONFIG_HOME", user.home / ".config") / "opencode"
    root = next((folder for folder in (project, *project.parents) if (folder / ".git").exists()), project)
    folders = [folder for folder in (*reversed(project.parents), project) if folder.is_relative_to(root)]
    config = read_settings(
        *(home / name for name in ("config.json", *_CONFIG_NAMES)),
        user.folder("OPENCODE_CONFIG", home),
        *(folder / inner / name for inner in ("", ".opencode") for folder in folders for name in _CONFIG_NAMES),
    )
    config = merge(config, parse_json(user.environ.get("OPENCODE_CONFIG_CONTENT", "")))
    configured = label(setting(config, "agent", "build", "model")) or label(config.get("model"))
    model = model or configured or _last_used(user)
    if "{" in model:  # such as {env:MODEL}, which only OpenCode fills in
        return Preferences()
    provider, _, name = model.partition("/")
    limit = section(setting(config, "provider", provider, "models", name, "limit"))
    window, output = size_setting(limit, "context"), min(size_setting(limit, "output") or _MOST_OUTPUT, _MOST_OUTPUT)
    return Preferences(model, window, window and max(1, window - output))


def _last_used(user: LogSearch) -> str:
    state = read_settings(user.folder("XDG_STATE_HOME", user.home / ".local" / "state") / "opencode/model.json")
    match state.get("recent"):
        case [{"providerID": str(provider), "modelID": str(model)}, *_]:
            return f"{provider}/{model}"
    return ""


LAUNCHER = Launcher(
    "opencode",
    _invoke,
    model=ANY_MODEL,
    window=128_000,
    compacts_at=lambda window: window - min(_MOST_OUTPUT, window // 4),
    output_cap=OutputCap(50 * 1024),
    tool_prefix=_TOOL_PREFIX,
    preferences=_preferences,
)
