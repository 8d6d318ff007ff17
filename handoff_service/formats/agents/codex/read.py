"""Codex's JSONL. History is read from the response items; the events only echo them, apart from a few."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from handoff_service.core.thread.items import Attachment, Kind
from handoff_service.formats.agents.codex.history import history, prompt_in
from handoff_service.formats.agents.codex.scripts import Scripts
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.markup import inside, opening_tag, without_leading
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Record, label, mapping, moment, section, sequence, text, total
from handoff_service.formats.wire import wire_format
from handoff_service.formats.wire.common.attachments import attachment
from handoff_service.formats.wire.common.outputs import TEXT_BLOCKS, tool_output
from handoff_service.formats.wire.history import read_content
from handoff_service.formats.wire.openai_responses.read import read_item

_TYPES = frozenset({"session_meta", "turn_context", "response_item", "event_msg", "compacted"})
_BOOKKEEPING = frozenset(
    {"world_state", "inter_agent_communication_metadata", "dynamic_tools_updated", "security_risk_score"}
)
_BOOKKEEPING_ITEMS = frozenset({"additional_tools", "compaction_trigger", "configuration_update"})
_INJECTED_TAGS = frozenset(
    {"environment_context", "user_instructions", "skill", "turn_aborted", "recommended_plugins", "goal_context"}
    | {"codex_internal_context"}
)
_SENT_AS_PROMPTS = frozenset({"codex_delegation", "heartbeat"})  # by the app, so that events report them as typed
_NOTICE_TAGS = _SENT_AS_PROMPTS | {
    "subagent_notification",
    "agent_message_board_notification",
    "hook_prompt",
    "user_action",
}
_SUMMARY_START = "Another language model started to solve this problem and produced a summary"
_INJECTED_STARTS = (
    "# AGENTS.md instructions",
    "Warning: apply_patch was requested via",
    "Warning: The maximum number of unified exec",
)
_ECHOES = frozenset({"context_compacted", "turn_diff", "plan_update", "view_image_tool_call", "warning"})
_ECHO_STARTS = (
    "agent_",
    "task_",
    "turn_",
    "item_",
    "thread_",
    "collab_",
    "guardian_",
    "entered_",
    "exited_",
    "sub_agent_",
)
_TYPED_COMMAND = "!"
_APP_CONTEXT = re.compile(r"\s*# (?:Context from my IDE setup|Files \w+ by the user|In app browser|Selected text):")
_REQUEST_HEADING = re.compile(r"\n## My request(?: for Codex)?:[ \t]*(?:\r?\n)*")
_MENTIONED_FILE = re.compile(r"^## [^\n]{1,300}?: ((?:/|[A-Za-z]:[\\/])[^\r\n]*)", re.MULTILINE)


def recognises(record: Record) -> bool:
    return label(record.get("type")) in _TYPES and "payload" in record


def read(source: Source) -> Log:
    opening = source.first(recognises)
    meta = section(opening.get("payload")) if opening.get("type") == "session_meta" else {}
    info = LogInfo("codex", label(meta.get("id")), cwd=label(meta.get("cwd")))
    return Log(info, CodexReader(Transcript(info, source.limits)).events(source))


class CodexReader:
    """Turns the records of one log into items."""

    def __init__(self, out: Transcript) -> None:
        self.out = out
        self._taken_as_injected: list[str] = []
        self._last_prompt: str | None = None  # as its event reported it
        self._notices: list[tuple[str, str]] = []  # held until it is clear that no person typed them
        self._last_error = ""
        self._scripts = Scripts(out)
        self._has_token_counts = self._reports_prompts = False
        self._last_counts: object = None
        self._turns = 0
        self._has_replied = False
        self._early_usage: Callable[[], None] | None = None  # older versions report it before the reply's items

    def events(self, source: Source) -> Iterator[Event]:
        self._has_token_counts = source.mentions('"token_count"')
        self._reports_prompts = source.mentions('"user_message"') or source.mentions('"UserMessage"')
        yield from self.out.stream(self._record, history(source, self.out.info))
        self._release_notices()
        self._scripts.release()
        self._report_usage()
        yield from self.out.finish()

    def _record(self, record: Record) -> None:
        out, kind = self.out, text(record.get("type"))
        if kind not in (*_TYPES, "token_usage_record", "inter_agent_communication"):
            if kind not in _BOOKKEEPING:
                out.info.skip(kind or "record without a type")
            return
        payload = mapping(record.get("payload"))
        if prompt_in(payload) is None and payload.get("type") != "item_started":
            self._release_notices()
        if kind == "response_item":
            self._item(text(payload.get("type")), payload)
        elif kind == "event_msg":
            self._event(text(payload.get("type")), payload, record.get("timestamp"))
        elif kind == "inter_agent_communication":
            self._item("agent_message", payload)
        elif kind == "token_usage_record" and not self._has_token_counts:
            counts = {"last_token_usage": payload.get("usage"), "total_token_usage": payload.get("thread_token_usage")}
            self._usage(counts, record.get("timestamp"))
        elif kind == "turn_context":
            self._report_usage()
            out.info.model = label(payload.get("model")) or out.info.model
        elif kind == "compacted":
            out.say(Kind.SUMMARY, text(payload.get("message")))
            for item in map(section, sequence(payload.get("replacement_history"))):
                if label(item.get("type")).startswith("compaction"):
                    out.end_reply()
                    read_item(out, item["type"], item)
                    out.end_reply()

    def _item(self, kind: str, item: Record) -> None:
        out, role = self.out, item.get("role")
        if kind in _BOOKKEEPING_ITEMS:
            return
        if kind == "agent_message":
            self._report_usage()
            blocks = item.get("content")
            if isinstance(blocks, list):
                blocks = [block for block in blocks if section(block).get("type") != "encrypted_content"]
            out.notice(kind, tool_output(blocks, out.limits)[0])
            return
        if role == "assistant" or (kind != "message" and not kind.endswith("_output")):
            self._has_replied, self._last_prompt, self._last_error = True, None, ""
        else:
            self._report_usage()
        if kind != "message":
            if not self._scripts.take(kind, item):
                read_item(out, "compaction" if kind == "context_compaction" else kind, item)
        elif role == "assistant":
            read_content(out, Kind.ASSISTANT_MESSAGE, item.get("content"))
        elif role == "user":
            texts: list[str] = []
            files: list[Attachment] = []
            self._taken_as_injected, self._last_error = [], ""
            self._scripts.release()
            for block in sequence(item.get("content")):
                out.read(partial(self._user_block, texts, files), block, "block")
            out.say(Kind.USER_MESSAGE, "\n\n".join(filter(None, texts)), tuple(files))
        elif role not in ("developer", "system"):
            out.info.skip(f"role {text(role)}")

    def _user_block(self, texts: list[str], files: list[Attachment], block: Record) -> None:
        kind = text(block.get("type"))
        if kind in TEXT_BLOCKS:
            texts.append(self._typed(text(block.get("text")), files))
        elif file := attachment(block):
            files.append(file)
        else:
            self.out.info.skip(f"block {kind}")

    def _typed(self, said: str, files: list[Attachment]) -> str:
        """What the person typed as a message. Whatever else stands in that place is dropped or becomes its own item."""
        tag = opening_tag(said)
        wraps_image = said in ("<image>", "</image>") or (said.startswith("<image name=") and said.endswith(">"))
        if tag == "user_shell_command":
            self.out.user_command(inside(said, "command").strip("\n"), _TYPED_COMMAND)
            self.out.result(_TYPED_COMMAND, inside(said, "result").strip("\n"))
        elif tag in _NOTICE_TAGS and _is_wrapped(said, tag) and said != self._last_prompt:
            self._notices.append((tag, said))
        elif said.startswith(_SUMMARY_START):
            self.out.say(Kind.SUMMARY, said)
        elif _APP_CONTEXT.match(said) and (heading := _REQUEST_HEADING.search(said)):
            mentioned = said[: heading.start()].partition("# Files ")[2]
            files += (Attachment(path) for path in _MENTIONED_FILE.findall(mentioned))
            return said[heading.end() :]
        elif wraps_image or (said != self._last_prompt and self._looks_injected(said, tag)):
            self._taken_as_injected.append(said)
        else:
            return said
        return ""

    def _release_notices(self) -> None:
        notices, self._notices = self._notices, []
        for tag, said in notices:
            self.out.notice(tag, said)

    def _looks_injected(self, said: str, tag: str) -> bool:
        """Codex keeps adding wrappers. Where events report the prompts, one that a person typed is put back."""
        is_new_wrapper = self._reports_prompts and "_" in tag and "reply" not in tag and _is_wrapped(said, tag)
        is_known_wrapper = bool(tag) and not without_leading(said, _INJECTED_TAGS)
        return is_new_wrapper or is_known_wrapper or said.startswith(_INJECTED_STARTS)

    def _event(self, kind: str, event: Record, timestamp: object) -> None:
        out = self.out
        if kind == "token_count":
            self._usage(section(event.get("info")), timestamp)
        elif (said := prompt_in(event)) is not None:  # the proof that a person typed it, whatever it looks like
            typed = [it for it in self._notices if it[1] == said and it[0] not in _SENT_AS_PROMPTS]
            self._notices = [it for it in self._notices if it not in typed[:1]]
            if typed or said in self._taken_as_injected:
                out.say(Kind.USER_MESSAGE, said)
            self._taken_as_injected, self._last_prompt = [], said
        elif kind == "item_completed":
            self._scripts.step(section(event.get("item")))
        elif kind == "turn_aborted":
            self._scripts.release()
            out.say(Kind.INTERRUPTION, f"Turn aborted: {label(event.get('reason')) or 'interrupted'}")
        elif kind == "error" or (kind.endswith("_complete") and event.get("error")):
            error = event.get("error", event)
            problem = label(error) or text(section(error).get("message")) or "The turn failed"
            if problem != self._last_error:
                out.say(Kind.ERROR, problem)
            self._last_error = problem
        elif kind == "thread_name_updated":
            out.info.title = label(event.get("thread_name"))
        elif not (kind in _ECHOES or kind.startswith(_ECHO_STARTS) or kind.endswith(("_begin", "_end"))):
            out.info.skip(f"event {kind}")

    def _usage(self, report: Record, timestamp: object) -> None:
        last = section(report.get("last_token_usage"))
        counts = (last, report.get("total_token_usage"))
        if last and counts != self._last_counts:
            self._report_usage()
            self._last_counts = counts
            self._turns += 1
            request, used = wire_format("openai-responses").read_usage(last)
            used = used or total(last, "total_tokens")  # after a compaction, only the total is filled
            turn_id = f"{self.out.info.session_id}/{self._turns}"
            window = total(report, "model_context_window")
            self._early_usage = partial(self.out.turn, turn_id, request, used, moment(timestamp), window)
            if self._has_replied or not request:
                self._report_usage()

    def _report_usage(self) -> None:
        if self._early_usage:
            self._early_usage()
            self._early_usage, self._has_replied = None, False


def _is_wrapped(said: str, tag: str) -> bool:
    return said.rstrip().endswith(f"</{tag}>")
