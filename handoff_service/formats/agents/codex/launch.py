"""How Codex is started on a handoff."""

from pathlib import Path
from uuid import uuid4

from handoff_service.core.thread.items import Role
from handoff_service.formats.agents.common.find import LogSearch
from handoff_service.formats.agents.common.launch import (
    MCP_PREFIX,
    READ_ONLY_TOOLS,
    SERVER_NAME,
    SERVER_START_SECONDS,
    Invocation,
    Launcher,
    Preferences,
    Session,
    Start,
    json_lines,
    timestamp,
    toml_value,
)
from handoff_service.formats.agents.common.output_cap import OutputCap
from handoff_service.formats.agents.common.settings import merge, read_settings, setting, size_setting
from handoff_service.formats.parsing.values import label, section

_OUTPUT_TOKENS = 10_000
_BYTES_PER_TOKEN = 4  # as Codex estimates
_NAMES = {Role.USER: ("input_text", "user_message"), Role.ASSISTANT: ("output_text", "agent_message")}


def _invoke(start: Start) -> Invocation:
    """Its sandbox reads any folder already, and `--add-dir` would let it write there."""
    overrides: dict[str, object] = {}
    if start.server:
        server: dict[str, object] = {"command": start.server[0], "args": start.server[1:]}
        server |= {"required": True, "startup_timeout_sec": SERVER_START_SECONDS}  # the first request then waits for it
        server |= {f"tools.{tool}.approval_mode": "approve" for tool in READ_ONLY_TOOLS}
        overrides = {f"mcp_servers.{SERVER_NAME}.{key}": value for key, value in server.items()}
    if not (start.turns or start.preferences.output_bytes):  # a model that Codex does not know would get a quarter
        overrides["tool_output_token_limit"] = _OUTPUT_TOKENS
    options = [word for key, value in overrides.items() for word in ("-c", f"{key}={toml_value(value)}")]
    if not start.turns:
        return Invocation([*options, start.prompt])
    session = _session(start)
    # `resume` needs the session to name one of the user's providers. `fork` takes whichever is in force.
    return Invocation([*options, "fork", "--", session.name, start.prompt], session=session)


def _session(start: Start) -> Session:
    """The model gets each `response_item`, and the screen each `event_msg`."""
    name, time = str(uuid4()), timestamp(start.time)
    meta = {"id": name, "timestamp": time, "cwd": str(start.project), "originator": "handoff", "cli_version": "0"}
    records: list[tuple[str, object]] = [("session_meta", meta)]
    for role, text, images in start.turns:
        part, event = _NAMES[role]
        if role is Role.USER:
            turn = {"turn_id": str(uuid4())}
            records.append(("event_msg", {"type": "task_started", **turn}))
        content = [{"type": part, "text": text}, *({"type": "input_image", "image_url": it.url} for it in images)]
        records.append(("response_item", {"type": "message", "role": role, "content": content}))
        records.append(("event_msg", {"type": event, "message": text}))
        if role is Role.ASSISTANT:  # without it, the model is told that the user interrupted
            records.append(("event_msg", {"type": "task_complete", **turn}))
    local = start.time.astimezone()
    path = _home(start.user) / f"sessions/{local:%Y/%m/%d}/rollout-{local:%Y-%m-%dT%H-%M-%S}-{name}.jsonl"
    return Session(path, json_lines({"timestamp": time, "type": kind, "payload": body} for kind, body in records), name)


def _preferences(user: LogSearch, project: Path, model: str) -> Preferences:
    config = read_settings(_home(user) / "config.toml", project / ".codex/config.toml")
    config = merge(config, section(setting(config, "profiles", label(config.get("profile")))))
    return Preferences(
        model or label(config.get("model")),
        size_setting(config, "model_context_window"),
        size_setting(config, "model_auto_compact_token_limit"),
        size_setting(config, "tool_output_token_limit") * _BYTES_PER_TOKEN,
    )


def _home(user: LogSearch) -> Path:
    return user.folder("CODEX_HOME", user.home / ".codex").absolute()


LAUNCHER = Launcher(
    "codex",
    _invoke,
    model="gpt-5-codex",
    window=272_000,
    compacts_at=lambda window: window * 9 // 10,
    output_cap=OutputCap(_OUTPUT_TOKENS * _BYTES_PER_TOKEN, lines=10_000, line_chars=10_000),
    tool_prefix=MCP_PREFIX,
    preferences=_preferences,
)
