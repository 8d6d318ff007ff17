"""How Claude Code is started on a handoff. All of this is from its documentation and its logs: no test runs it."""

import json
import re
from uuid import uuid4

from handoff_service.core.thread.items import Role
from handoff_service.formats.agents.claude_code.find import NAME_CHARS, project_folder
from handoff_service.formats.agents.common.launch import (
    ANY_MODEL,
    MCP_PREFIX,
    READ_ONLY_TOOLS,
    SERVER_NAME,
    Invocation,
    Launcher,
    Session,
    SessionNotWritten,
    Start,
    json_lines,
    timestamp,
)
from handoff_service.formats.agents.common.output_cap import OutputCap


def _invoke(start: Start) -> Invocation:
    options, files = [], {}
    if start.server:
        path = start.private_folder / "mcp.json"
        files[path] = json.dumps({"mcpServers": {SERVER_NAME: {"command": start.server[0], "args": start.server[1:]}}})
        options = ["--mcp-config", str(path), "--allowedTools", ",".join(MCP_PREFIX + tool for tool in READ_ONLY_TOOLS)]
    elif not re.search(r"[(),*]", "".join(start.commands)):  # each has a meaning in a rule
        options = ["--allowedTools", *(f"Bash({command}:*)" for command in start.commands)]
    if not start.turns:  # each option would take a later prompt for its own
        return Invocation([start.prompt, "--add-dir", str(start.folder), *options], files=files)
    session = _session(start)
    prompt = start.prompt if " " in start.prompt else f"{start.prompt} "  # a lone word may be a subcommand
    return Invocation([*options, "--resume", session.name, "--", prompt], files=files, session=session)


def _session(start: Start) -> Session:
    folder = project_folder(start.user, str(start.project)).absolute()
    if len(folder.name) > NAME_CHARS:
        raise SessionNotWritten("Claude Code names the folder of so long a path by a hash of its own")
    name, parent, records = str(uuid4()), None, []
    common = {"sessionId": name, "timestamp": timestamp(start.time), "cwd": str(start.project), "isSidechain": False}
    for role, text, images in start.turns:
        sources = ({"type": "base64", "media_type": image.media_type, "data": image.data} for image in images)
        blocks = [{"type": "text", "text": text}, *({"type": "image", "source": source} for source in sources)]
        message = {"role": role, "content": text if role is Role.USER and not images else blocks}
        uuid = str(uuid4())
        records.append({"type": role, "uuid": uuid, "parentUuid": parent, **common, "message": message})
        parent = uuid
    return Session(folder / f"{name}.jsonl", json_lines(records), name)


LAUNCHER = Launcher(
    "claude",
    _invoke,
    model=ANY_MODEL,
    window=200_000,
    compacts_at=lambda window: window - 45_000,
    output_cap=OutputCap(64_000),  # its Read tool refuses more than 25,000 tokens
    tool_prefix=MCP_PREFIX,
    sessions_tested=False,
)
