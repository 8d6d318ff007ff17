"""Codex's `exec` tool, in which a model runs commands and applies patches from JavaScript.

Each command and patch becomes an item. The `item_completed` events say what really ran; without them a script is read
for its literal calls. The script itself stays only if it failed, or did something that those items do not show.
"""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from urllib.parse import unquote

from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import Status
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import (
    DEFAULT_LIMITS,
    Record,
    first,
    integer,
    label,
    mapping,
    parse_json,
    section,
    text,
)
from handoff_service.formats.wire.common.outputs import tool_output

_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`(?:[^`\\]|\\[\s\S])*+`"""
_STRINGS = re.compile(rf"""//[^\n]*|({_STRING})|["'`][\s\S]*""")
_PLACEHOLDER = re.compile(r"\0(\d{1,9})\0")
_TOOL = re.compile(r"\btools\.(\w+)\(\s*([^()]*)")
_BRANCHES = re.compile(r"\b(?:if|for|while|switch|catch|function)\b|=>|&&|\|\||\?")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[\s\S])")
_HEADER = re.compile(r"Script (completed|failed|terminated|running)[^\n]*\nWall time[^\n]*\nOutput:\n*")
_ENDINGS = {"failed": Status.FAILED, "declined": Status.INTERRUPTED, "terminated": Status.INTERRUPTED}
_SECTIONS = {"add": ("Add", "+"), "delete": ("Delete", "-")}

Call = tuple[str, Record]


@dataclass
class _Script:
    """A call of `exec` that has no result yet. `steps` counts the commands and patches that events have reported."""

    source: str
    steps: int = 0


class Scripts:
    """Holds back each script until its result shows what to make of it."""

    def __init__(self, out: Transcript) -> None:
        self._out = out
        self._open: dict[str, _Script] = {}
        self._unreported: Counter[str] = Counter()  # commands taken from a script, whose event may still come
        self._seen_any = False

    def take(self, kind: str, item: Record) -> bool:
        """Whether `item` is a script or a script's result."""
        call_id = label(item.get("call_id"))
        if kind == "custom_tool_call" and item.get("name") == "exec" and call_id:
            self._open[call_id], self._seen_any = _Script(text(item.get("input"))), True
            return True
        if not (kind.endswith("_output") and call_id in self._open):
            return False
        script, out = self._open.pop(call_id), self._out
        output, files = tool_output(item.get("output"), out.limits)
        header = _HEADER.match(output)
        outcome = header[1] if header else "terminated" if "aborted by user" in output[:80] else "completed"
        calls = _literal_calls(script.source)
        is_plain = outcome == "completed" and not files
        if is_plain and not script.steps and calls and None not in calls:
            self._from_source(call_id, list(filter(None, calls)), output[header.end() if header else 0 :])
        elif not (is_plain and script.steps and _shown_by(script)):
            call_id += "-script" if script.steps else ""
            out.call("exec", script.source, call_id)
            out.result(call_id, output, _ENDINGS.get(outcome, Status.COMPLETED), attachments=files)
        out.end_reply()
        return True

    def step(self, item: Record) -> None:
        """Add the command or patch that an event reports, unless it only echoes an ordinary call."""
        kind, step_id = item.get("type"), label(item.get("id"))
        from_script = not self._out.is_open(step_id) if self._open else self._seen_any and step_id.startswith("exec-")
        if kind not in ("CommandExecution", "FileChange") or not from_script or item.get("source") == "user_shell":
            return
        if kind == "FileChange":
            name, arguments = "apply_patch", {"input": _patch(mapping(item.get("changes")))}
        else:
            name, arguments = "exec_command", {"cmd": _command(item.get("command"))}
            is_late = not any("exec_command" in script.source for script in self._open.values())
            if is_late and self._unreported[arguments["cmd"]]:
                self._unreported[arguments["cmd"]] -= 1
                return
            folder = unquote(label(item.get("cwd")).removeprefix("file://"))
            arguments |= {"workdir": folder} if folder not in ("", self._out.info.cwd) else {}
        if self._open:
            call_id, script = next(reversed(self._open.items()))
            script.steps += 1
            step_id = call_id if script.steps == 1 else f"{call_id}-{script.steps}"
        streams = "\n".join(filter(None, (text(item.get(stream)) for stream in ("stdout", "stderr"))))
        status = _ENDINGS.get(label(item.get("status")), Status.COMPLETED)
        self._out.call(name, arguments, step_id)
        output = text(item.get("aggregated_output")) or streams
        self._out.result(step_id, output, status, name=name, exit_code=integer(item.get("exit_code")))

    def release(self) -> None:
        """Add the scripts that are still running as the calls that they are."""
        for call_id, script in self._open.items():
            if not (script.steps and _shown_by(script)):
                self._out.call("exec", script.source, call_id)
        self._open.clear()

    def _from_source(self, call_id: str, calls: list[Call], output: str) -> None:
        """The script's output is all that is known, and goes to the last command."""
        last = max(range(len(calls)), key=lambda n: (calls[n][0] == "exec_command", n))
        printed = section(parse_json(output, DEFAULT_LIMITS)) if len(calls) == 1 else {}
        if "exit_code" not in printed or not isinstance(printed.get("output"), str):
            printed = {"output": output}
        for n, (name, arguments) in enumerate(calls):
            step_id = f"{call_id}-{n + 1}" if n else call_id
            self._unreported[arguments.get("cmd", "")] += 1
            self._out.call(name, arguments, step_id)
            said = text(printed["output"]) if n == last else "(the output is with a later command of the same script)"
            said = "" if name == "apply_patch" and (n != last or said == "{}") else said
            self._out.result(step_id, said, exit_code=integer(printed.get("exit_code")))


def _without_strings(source: str) -> tuple[str, list[str]]:
    """The code with a numbered placeholder for each string and without comments, and the strings."""
    strings: list[str] = []

    def placeholder(found: re.Match[str]) -> str:
        if found[1] is None:
            return "" if found[0].startswith("//") else "?"
        strings.append(found[1])
        return f"\0{len(strings) - 1}\0"

    return _STRINGS.sub(placeholder, source.replace("\0", "")), strings


def _shown_by(script: _Script) -> bool:
    """Whether the steps that were reported are all that the script did with tools."""
    tools = [name for name, _ in _TOOL.findall(_without_strings(script.source)[0])]
    return len(tools) <= script.steps and set(tools) <= {"exec_command", "shell_command", "apply_patch"}


def _literal_calls(source: str) -> list[Call | None]:
    """A script's calls in order, with None for one that takes more than reading to know."""
    code, strings = _without_strings(source)
    if _BRANCHES.search(code):
        return [None]
    constants = dict(re.findall(r"\bconst\s+(\w+)\s*=\s*(\0\d+\0)\s*;", code))

    def value(expression: str) -> str:
        found = _PLACEHOLDER.fullmatch(constants.get(expression.strip(), expression.strip()))
        literal = strings[int(found[1])] if found else ""
        return (
            "" if literal.startswith("`") and "${" in literal else well_formed(_ESCAPE.sub(_unescaped, literal[1:-1]))
        )

    calls: list[Call | None] = []
    for name, argument in _TOOL.findall(code):
        pairs = (pair.partition(":") for pair in argument.strip("{} \r\n").split(","))
        fields = {value(key) or key.strip(): value(given) for key, _, given in pairs}
        if name == "apply_patch" and (patch := value(argument)):
            calls.append((name, {"input": patch}))
        elif name in ("exec_command", "shell_command") and (command := first(fields, "cmd", "command")):
            calls.append(
                ("exec_command", {"cmd": command} | ({"workdir": it} if (it := fields.get("workdir")) else {}))
            )
        else:
            calls.append(None)
    return calls


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else {"n": "\n", "t": "\t", "r": "\r", "\n": ""}.get(code, code)


def _command(command: object) -> str:
    words = [text(word) for word in command] if isinstance(command, list) else []
    if len(words) == 3 and words[1] in ("-c", "-lc", "-Command"):
        return words[2]
    return shlex.join(words) if words else text(command)


def _patch(changes: Record) -> str:
    """An event's changes as the patch that `apply_patch` takes."""
    lines = ["*** Begin Patch"]
    for path, change in changes.items():
        change = mapping(change)
        verb, sign = _SECTIONS.get(label(change.get("type")), ("Update", ""))
        lines.append(f"*** {verb} File: {text(path)}")
        if moved := label(change.get("move_path")):
            lines.append(f"*** Move to: {moved}")
        if body := text(first(change, "unified_diff", "content")):
            lines += (sign + line for line in body.removesuffix("\n").split("\n"))
    return "\n".join([*lines, "*** End Patch"])
