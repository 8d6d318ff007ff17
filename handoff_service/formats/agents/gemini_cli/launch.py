"""How Gemini CLI is started on a handoff."""

import sys
from pathlib import Path
from uuid import uuid4

from handoff_service.core.thread.items import Role
from handoff_service.formats.agents.common.launch import (
    Invocation,
    Launcher,
    Session,
    SessionNotWritten,
    Start,
    json_lines,
    timestamp,
    toml_value,
)
from handoff_service.formats.agents.common.output_cap import OutputCap
from handoff_service.formats.agents.common.settings import read_settings

_SYSTEM_FOLDER = Path("/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli")


def _invoke(start: Start) -> Invocation:
    """No option adds an MCP server for one run, so a policy allows the commands that read the thread back."""
    path = start.private_folder / "policy.toml"
    rule = {"toolName": "run_shell_command", "commandPrefix": start.commands, "decision": "allow", "priority": 100}
    files = {path: "[[rule]]\n" + "".join(f"{key} = {toml_value(value)}\n" for key, value in rule.items())}
    policies = [*_own_policies(start), str(path)]
    arguments, warnings = [word for policy in policies for word in ("--policy", policy)], []
    # The option splits a path at a comma, and cannot make a project's policies wait until the folder is trusted.
    if "," in "".join(policies) or read_settings(start.project / ".gemini/settings.json").get("policyPaths"):
        arguments, files = [], {}
        warnings = ["no policy can be added to Gemini CLI's own here, so it will ask before it reads the thread back"]
    if not start.turns:
        arguments += ["--include-directories", str(start.folder), "--prompt-interactive", start.prompt]
        return Invocation(arguments, files=files, warnings=warnings)
    if start.turns[-1].text.lstrip().startswith(("/", "?")):
        raise SessionNotWritten("Gemini CLI drops a message that starts with / or ?")
    session = _session(start)
    # A prompt given here would race the session's loading, and could be sent without the history.
    return Invocation([*arguments, "--session-file", str(session.path)], {}, files, session, start.prompt, warnings)


def _own_policies(start: Start) -> list[str]:
    """The policies in force without `--policy`. The option replaces them, so they are given again."""
    user = start.user
    home = user.folder("GEMINI_CLI_HOME", user.home) / ".gemini"
    system = user.folder("GEMINI_CLI_SYSTEM_SETTINGS_PATH", _SYSTEM_FOLDER / "settings.json")
    defaults = user.folder("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", system.parent / "system-defaults.json")
    paths: list[str] = []
    for file in (defaults, home / "settings.json", system):
        listed = read_settings(file).get("policyPaths")
        paths += map(str, listed if isinstance(listed, list) else [])
    return paths or [str(home / "policies")]


def _session(start: Start) -> Session:
    """`--session-file` copies it among Gemini CLI's own sessions, under a new header."""
    messages: list[dict[str, object]] = []
    for role, text, images in start.turns:
        shown = [{"inlineData": {"mimeType": image.media_type, "data": image.data}} for image in images]
        kind, content = "user" if role is Role.USER else "gemini", [{"text": text}, *shown] if shown else text
        messages.append({"id": str(uuid4()), "timestamp": timestamp(start.time), "type": kind, "content": content})
    if start.turns[-1].role is Role.ASSISTANT:  # shown in place of the content, since the screen may be cleared
        messages[-1]["displayContent"] = f"{start.turns[-1].text}\n\nTo go on, type: {start.prompt}"
    head = {"sessionId": str(uuid4()), "projectHash": "handoff", "summary": start.title}
    return Session(start.private_folder / "session.jsonl", json_lines([head, *messages]))


LAUNCHER = Launcher(
    "gemini",
    _invoke,
    model="gemini-2.5-pro",
    window=1_048_576,
    compacts_at=lambda window: window // 2,
    output_cap=OutputCap(40_000),
)
