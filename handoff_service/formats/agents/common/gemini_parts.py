"""What Gemini CLI and its fork Qwen Code add to the parts of a message."""

import re

from handoff_service.core.thread.items import Attachment, Kind, Status
from handoff_service.formats.parsing.markup import inside, without_leading, without_trailing
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Record, mapping, text
from handoff_service.formats.wire.gemini.read import function_response

_REFERENCED_FILES = "--- Content from referenced files ---"
_CONTEXT_TAGS = frozenset({"session_context", "hook_context", "system-reminder"})
_INJECTED = (
    "<session_context>",
    "System: Please continue.",
    "System: Potential loop detected.",
    "[System: You previously ",
    "- **Workspace Directories:**",
    "This is the Gemini CLI. We are setting up the context",
    "Here is the user's editor context as a JSON object.",
    "Here is a summary of changes in the user's editor context",
    "User has manually exited Plan Mode.",
)
_STEERING = ("User steering update:\n<user_input>", "User hints:\n<user_input>")
_SHELL_START, _SHELL_RESULT = (
    "I ran the following shell command:\n```sh\n",
    "\n```\n\nThis produced the following result:\n```\n",
)
_SHELL_ESCAPE = re.compile(r"\\([\\`])")
_SHELL_EXIT = re.compile(r"Command exited with code (-?\d{1,9})\.")
_UNTRUSTED = re.compile(r'<untrusted_context(?: source="[\w-]*")?>\n(.*)\n</untrusted_context>', re.DOTALL)
_TYPED_COMMAND = "!"


def read_prompt(out: Transcript, parts: list[str], files: tuple[Attachment, ...]) -> None:
    """Add what the person typed among the texts of a message in the user's role."""
    own = (without_leading(part, _CONTEXT_TAGS) for part in parts)
    sent = "\n".join(part for part in own if part and not part.lstrip().startswith(_INJECTED))
    command, is_command, output = sent.removeprefix(_SHELL_START).partition(_SHELL_RESULT)
    if is_command and sent.startswith(_SHELL_START) and output.endswith("\n```"):
        command, output = (_SHELL_ESCAPE.sub(r"\1", part) for part in (command, output.removesuffix("\n```")))
        stated = _SHELL_EXIT.match(output)
        status = Status.INTERRUPTED if output.startswith("Command was cancelled.") else Status.COMPLETED
        out.user_command(command, _TYPED_COMMAND)
        out.result(_TYPED_COMMAND, output, status, exit_code=int(stated[1]) if stated else None)
    elif sent.startswith(_STEERING):
        out.say(Kind.USER_MESSAGE, inside(sent, "user_input").strip("\n"), files)
    else:
        said, expanded, _ = sent.partition(_REFERENCED_FILES)
        out.say(Kind.USER_MESSAGE, said.rstrip("\n") if expanded else said, files)


def tool_response(out: Transcript, answer: Record) -> tuple[str, Status]:
    """A `functionResponse`'s output, without the wrapper that warns the model of it."""
    output, status = function_response(mapping(answer.get("response")), out.limits)
    wrapped = _UNTRUSTED.fullmatch(without_trailing(output, "hook_context"))
    return text(wrapped[1]) if wrapped else output, status
