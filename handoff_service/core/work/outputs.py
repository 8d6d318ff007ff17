"""Reading a tool's output: whether it reports an error, its key line, and what the user said through it.

Many histories keep no exit code or error flag, and a pipe hides the exit code, so the text often has to tell.
"""

import re

from handoff_service.core.text import one_line
from handoff_service.core.thread.items import Item

LINE_CHARS = 160

_END_CHARS = 2_500
_START_CHARS = 300
_LEAD_CHARS = 90
_MOST_QUESTIONS = 8

_ERROR_REPLY = re.compile(
    r"\s*+(?:<tool_use_error>|\[?(?:error|ERROR|Error|Failed|Exception)(?:[:\]]| [a-z])|\w{1,40}(?:Error|Exception)[:(]"
    r"|Traceback \(|Could not |Unable to |Cannot |Permission denied|[45]\d\d [A-Z]|HTTP [45]\d\d)"
    r"|\s*+\{.{0,80}?[\"'](?:error(?:_message)?[\"']: ?(?:[\"'][^\"']|\{[^}])|(?:success|ok)[\"']: ?[fF]alse"
    r"|status[\"']: ?[\"'](?:error|fail)|is_?[eE]rror[\"']: ?[tT]rue)",
    re.DOTALL,
)
_ERROR_LINE = re.compile(
    r"\n(?:(?:--- | )?FAIL(?:ED)?\b|Traceback \(|panic: |fatal: |[eE]rror(?:\[\w+\])?: |ERROR[: ]|npm (?:ERR!|error)"
    r"|make(?:\[\d\])?: \*\*\*|[A-Z]\w{0,30}(?:Error|Exception)[: ]|exit status [1-9]|BUILD FAIL|Found [1-9]\d* error"
    r"|=+ [1-9]\d* (?:failed|error)| *+Tests?:? ++[1-9]\d* failed| ?[1-9]\d* fail|Command aborted|Command timed out)"
)
_ERROR_PHRASES = (": command not found", ": error TS", ": error: ", "[build failed]", "peration not permitted")
_KEY_LINES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^E {2,}+\S|\b(?:[A-Z]\w{0,30})?(?:Error|Exception)(?: \[\w+\])?: \S|\b(?:fatal|panic): "
        r"|error(?:\[\w+\]| TS\d+)?: |command not found|No such file or"
        r"|[pP]ermission denied|peration not permitted|^ *+[×✗✘] ",
        r"^ *+[\w./-]{1,200}\.\w{1,4}:\d+(?::\d+)?:? \S",
        r"(?i)\b(?:errors?|fail(?:ed|ure)?|cannot|could not|denied|refused|not found|timed out|aborted|invalid)\b",
    )
]
_RESULT_LINE = re.compile(r"\b\d+ (?:pass|tests?\b|issues|errors|examples)|^ok\b|^PASS|[pP]assed|[sS]uccess|https?://")
_FRAME_LINE = re.compile(
    r"Exit [cC]ode:? -?\d+$|(?:Chunk ID|Wall time|Original token count|Command|Output|Process Group PGID):"
    r"|Process (?:exited|running) with|Command exited with|\(no output\)|[\W_]*$"
)
_DECORATION = re.compile(r"\x1b\[[\d;]*m|[=━─_*-]{4,}|</?tool_use_error>")

_QUESTION_TOOL = re.compile(
    r"ask_?(?:the_?)?(?:user|human|follow_?up|question|clarif)|^questions?$|(?:user|human)_?input|^human$", re.I
)
_QUESTION = re.compile(r'"(?:question|prompt|query|message)":\s*"((?:[^"\\]|\\.)++)"')
_REFUSAL = re.compile(
    r"(?:Error: |\[Operation Cancelled\] Reason: )?(?:(?:The u|U)ser (?:doesn't want to|rejected|denied|declined"
    r"|did not allow|cancelled)|(?:exec command|patch) rejected by user|The tool call (?:is|was) rejected by the user)"
)
_REASON = re.compile(
    r"(?:the user said|feedback|with reason|\. Reason):\s*+(?!The user wants to clarify)(?=\S)", re.IGNORECASE
)


def is_error_reply(output: str) -> bool:
    """Whether the output as a whole is an error message, in words or in JSON."""
    return bool(_ERROR_REPLY.match(output[:_START_CHARS]))


def reports_error(output: str) -> bool:
    """Whether a build, a test or another program printed that it failed."""
    text = f"\n{_ends(output)}"
    return any(phrase in text for phrase in _ERROR_PHRASES) or bool(_ERROR_LINE.search(text))


def error_line(output: str) -> str:
    """The line of a failed call's output that best says what went wrong."""
    text = _ends(output)
    if text.count("\\n") > text.count("\n"):  # an error that was quoted inside another
        text = text.replace("\\\\", "\\").replace("\\n", "\n").replace('\\"', "\n")
    for pattern in _KEY_LINES:
        if found := pattern.search(text):
            start = text.rfind("\n", 0, found.start()) + 1
            lead = max(start, found.start() - _LEAD_CHARS)
            return "…" * (lead > start) + _tidy(text[lead:].partition("\n")[0])
    return next(map(_tidy, _lines(text)), "")


def result_line(output: str) -> str:
    """The last line that sums up a run, such as a count of tests or an address, or else the only line."""
    lines = _lines(output[-_END_CHARS:])
    return _tidy(next(filter(_RESULT_LINE.search, reversed(lines)), lines[0] if len(lines) == 1 else ""))


def is_refusal(item: Item) -> bool:
    """Whether the user did not let the call run."""
    return bool(_REFUSAL.match(item.output))


def users_words(item: Item) -> str:
    """The user's answer to a question tool, after its questions, or their reason for refusing a call. Else empty."""
    if is_refusal(item):
        return item.output if _REASON.search(item.output) else ""
    if not (item.call and item.output and _QUESTION_TOOL.search(item.call.name)) or is_error_reply(item.output):
        return ""
    return item.output


def questions_of(item: Item) -> list[str]:
    """What a question tool asked, unless its output repeats that."""
    asked = _QUESTION.findall(item.call.arguments)[:_MOST_QUESTIONS] if item.call else []
    return [question for question in asked if question not in item.output]


def _ends(output: str) -> str:
    return output if len(output) <= 2 * _END_CHARS else f"{output[:_END_CHARS]}\n{output[-_END_CHARS:]}"


def _lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if not _FRAME_LINE.match(line)]


def _tidy(line: str) -> str:
    return one_line(_DECORATION.sub("", line[: 4 * LINE_CHARS]), LINE_CHARS)
