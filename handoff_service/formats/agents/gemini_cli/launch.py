"""How Gemini CLI is started on a handoff."""

from handoff_service.formats.agents.common.launch import Invocation, Launcher, Start


def _invoke(start: Start) -> Invocation:
    return Invocation(["--include-directories", str(start.folder), "--prompt-interactive", start.prompt])


LAUNCHER = Launcher("gemini", "gemini-2.5-pro", 1_048_576, _invoke, cuts_lines=True)
