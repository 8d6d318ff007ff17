"""Codex's JSONL. History is read from the response items; the events only echo them, apart from a few."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from handoff_service.core.thread.items import Attachment, Kind
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.markup import inside, opening_tag, without_leading
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Record, label, mapping, moment, section, sequence, text, total
from handoff_service.formats.wire import wire_format
from handoff_service.formats.wire.common.attachments import attachment
from handoff_service.formats.wire.common.outputs import TEXT_BLOCKS
from handoff_service.formats.wire.history import read_content
from handoff_service.formats.wire.openai_responses.read import read_item

_TYPES = frozenset({"session_meta", "turn_context", "response_item", "event_msg", "compacted"})
_INJECTED_TAGS = frozenset(
    {"environment_context", "user_instructions", "skill", "turn_aborted", "recommended_plugins", "goal_context"}
)
_INJECTED_STARTS = (
    "# AGENTS.md instructions",
    "Warning: apply_patch was requested via",
    "Warning: The maximum number of unified exec",
)
_ECHOES = frozenset({"context_compacted", "turn_diff", "plan_update", "view_image_tool_call", "warning"})
_ECHO_STARTS = ("agent_", "task_", "turn_", "item_", "thread_", "collab_", "guardian_", "entered_", "exited_")
_ROLLBACK = "thread_rolled_back"
_TYPED_COMMAND = "!"
_EDITOR_CONTEXT, _EDITOR_REQUEST = "# Context from my IDE setup:", "\n## My request for Codex:"


def recognises(record: Record) -> bool:
    return label(record.get("type")) in _TYPES and "payload" in record


def read(source: Source) -> Log:
    opening = next((record for record in map(section, source.sample(LogInfo(""))) if recognises(record)), {})
    meta = section(opening.get("payload")) if opening.get("type") == "session_meta" else {}
    info = LogInfo("codex", label(meta.get("id")), cwd=label(meta.get("cwd")))
    return Log(info, CodexReader(Transcript(info, source.limits)).events(source))


def _rolled_back(records: Iterable[object]) -> set[int]:
    """The numbers of the records of turns that the person took back."""
    dropped: set[int] = set()
    history: list[int] = []
    turn_starts: list[int] = []  # positions in `history`
    last_prompt = 0
    for number, record in enumerate(map(section, records)):
        payload = section(record.get("payload"))
        if payload.get("role") == "user":
            last_prompt = len(history)
        elif payload.get("type") == "user_message":
            turn_starts.append(last_prompt)
        elif payload.get("type") == _ROLLBACK and (turns := min(total(payload, "num_turns"), len(turn_starts))):
            last_prompt = turn_starts[-turns]
            dropped.update(history[last_prompt:])
            del history[last_prompt:], turn_starts[-turns:]
        if record.get("type") != "turn_context":
            history.append(number)
    return dropped


class CodexReader:
    """Turns the records of one log into items."""

    def __init__(self, out: Transcript) -> None:
        self.out = out
        self._taken_as_injected: list[str] = []
        self._last_counts: object = None
        self._turns = 0
        self._has_replied = False
        self._early_usage: Callable[[], None] | None = None  # older versions report it before the reply's items

    def events(self, source: Source) -> Iterator[Event]:
        dropped = _rolled_back(source.survey()) if source.mentions(f'"{_ROLLBACK}"') else set()
        records = enumerate(source.records(self.out.info))
        yield from self.out.stream(self._record, (record for number, record in records if number not in dropped))
        self._report_usage()
        yield from self.out.finish()

    def _record(self, record: Record) -> None:
        out, kind = self.out, text(record.get("type"))
        if kind not in _TYPES:
            out.info.skip(kind or "record without a type")
            return
        payload = mapping(record.get("payload"))
        if kind == "response_item":
            self._item(text(payload.get("type")), payload)
        elif kind == "event_msg":
            self._event(text(payload.get("type")), payload, record.get("timestamp"))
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
        if role == "assistant" or (kind != "message" and not kind.endswith("_output")):
            self._has_replied = True
        else:
            self._report_usage()
        if kind != "message":
            read_item(out, kind, item)
        elif role == "assistant":
            read_content(out, Kind.ASSISTANT_MESSAGE, item.get("content"))
        elif role == "user":
            texts: list[str] = []
            files: list[Attachment] = []
            self._taken_as_injected = []
            for block in sequence(item.get("content")):
                out.read(partial(self._user_block, texts, files), block, "block")
            out.say(Kind.USER_MESSAGE, "\n\n".join(filter(None, texts)), tuple(files))
        elif role not in ("developer", "system"):
            out.info.skip(f"role {text(role)}")

    def _user_block(self, texts: list[str], files: list[Attachment], block: Record) -> None:
        kind = text(block.get("type"))
        if kind in TEXT_BLOCKS:
            texts.append(self._typed(text(block.get("text"))))
        elif file := attachment(block):
            files.append(file)
        else:
            self.out.info.skip(f"block {kind}")

    def _typed(self, said: str) -> str:
        """What the person typed as a message. Whatever else stands in that place is dropped or becomes its own item."""
        tag = opening_tag(said)
        wraps_image = said in ("<image>", "</image>") or (said.startswith("<image name=") and said.endswith(">"))
        if tag == "user_shell_command":
            self.out.user_command(inside(said, "command").strip("\n"), _TYPED_COMMAND)
            self.out.result(_TYPED_COMMAND, inside(said, "result").strip("\n"))
        elif tag == "subagent_notification":
            self.out.notice(tag, said)
        elif wraps_image or said.startswith(_INJECTED_STARTS) or (tag and not without_leading(said, _INJECTED_TAGS)):
            self._taken_as_injected.append(said)
        elif said.lstrip().startswith(_EDITOR_CONTEXT):
            return said.partition(_EDITOR_REQUEST)[2].lstrip("\n") or said
        else:
            return said
        return ""

    def _event(self, kind: str, event: Record, timestamp: object) -> None:
        out = self.out
        if kind == "token_count":
            self._usage(section(event.get("info")), timestamp)
        elif kind == "user_message":  # the proof that a person typed it, whatever it looks like
            if (said := label(event.get("message"))) in self._taken_as_injected:
                out.say(Kind.USER_MESSAGE, said)
            self._taken_as_injected = []
        elif kind == "turn_aborted":
            out.say(Kind.INTERRUPTION, f"Turn aborted: {label(event.get('reason')) or 'interrupted'}")
        elif kind == "error":
            out.say(Kind.ERROR, text(event.get("message")))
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
