"""The agents: where each keeps its logs, how to read them, and how to start it.

To add one, write a module or package that exports `AGENT`, and list it in `AGENTS`.
"""

from handoff_service.formats.agents import (
    antigravity,
    chatgpt,
    claude_code,
    codex,
    copilot_cli,
    cursor,
    gemini_cli,
    kimi_cli,
    opencode,
    pi,
    qwen_code,
)

AGENTS = {
    agent.name: agent
    for agent in (  # a file belongs to the first that recognises it
        qwen_code.AGENT,
        claude_code.AGENT,
        codex.AGENT,
        pi.AGENT,
        opencode.AGENT,
        gemini_cli.AGENT,
        copilot_cli.AGENT,
        cursor.AGENT,
        kimi_cli.AGENT,
        antigravity.AGENT,
        chatgpt.AGENT,
    )
}
LAUNCHERS = {name: agent.launcher for name, agent in sorted(AGENTS.items()) if agent.launcher}
AGENT_OVERHEAD = {name: agent.overhead for name, agent in AGENTS.items()}
