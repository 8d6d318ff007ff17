"""The loop that reads messages. A history may mix providers, so every reader is offered each message."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from handoff_service.core.thread.items import Kind
from handoff_service.formats.parsing.transcript import Trace, Transcript
from handoff_service.formats.parsing.values import Malformed, Record, section, text
from handoff_service.formats.wire.common.content import BlockReader, Content
from handoff_service.formats.wire.originals.record import Recorder, Spells

ROLES = {
    "user": Kind.USER_MESSAGE,
    "assistant": Kind.ASSISTANT_MESSAGE,
    "model": Kind.ASSISTANT_MESSAGE,
    "system": Kind.SYSTEM_MESSAGE,
    "developer": Kind.SYSTEM_MESSAGE,
    "tool": Kind.TOOL_CALL,
    "function": Kind.TOOL_CALL,
}
_SPEAKERS = (Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE)
_UNREAD_KEYS = ("name", "images")


@dataclass(frozen=True, slots=True)
class Reader:
    """Reads the messages and content blocks that only one wire format or framework has.

    `message` and `block` return False, having read nothing, for what is not theirs. A plain role and content, plain
    text and attachments need no reader. `recognises` says whether a record with no such role is one of its messages.
    A wire format's reader has `spells`, and its messages are kept for replay.
    """

    message: Callable[["Messages", Record], bool] = lambda messages, message: False
    block: BlockReader = lambda content, block: False
    recognises: Callable[[Record], bool] = lambda record: False
    spells: Spells | None = None


class Messages:
    """Reads messages into the transcript `out`.

    `shapes` collects the wire formats seen.
    """

    def __init__(self, out: Transcript, readers: Sequence[Reader], recorder: Recorder) -> None:
        self.out, self.recorder = out, recorder
        self.shapes: set[str] = set()
        self.instructions = ""  # the latest, in a history whose every request repeats them
        self._readers = readers
        self._block_readers = [reader.block for reader in readers]

    def read(self, message: Record) -> None:
        trace = self.out.trace = Trace()
        try:
            is_providers = self._read(message)
        finally:
            self.out.trace = None
        if is_providers:
            self.recorder.record(message, trace)

    def _read(self, message: Record) -> bool:
        """Returns whether the message is a provider's, and not a framework's."""
        role = text(message.get("role"))
        kind = ROLES.get(role)
        if len(message) > 2 and kind in _SPEAKERS:
            for key in filter(message.get, _UNREAD_KEYS):
                self.out.info.skip(f"a message's {key}")
        for reader in self._readers:
            if reader.message(self, message):
                return reader.spells is not None
        if kind is Kind.ASSISTANT_MESSAGE:
            self.begin_reply(message)
            self.content(kind, message.get("content"))
        elif kind is None:
            self.out.info.skip(f"role {role}" if role else text(message.get("type")) or "record without a type")
        elif "content" in message:
            self.out.end_reply()
            self.content(kind, message["content"])
        else:
            raise Malformed
        return True

    def begin_reply(self, message: Record) -> None:
        """An assistant's message starts a reply, unless it is a typed item, which is only one part of its reply."""
        if message.get("type") != "message":
            self.out.end_reply()

    def content(self, kind: Kind, content: object) -> None:
        """Read a message's text, or its list of blocks, as items of `kind`."""
        if type(content) is not str:
            if isinstance(content, list) and content and "type" not in section(content[0]):
                self.shapes.add("bedrock")
            self.blocks(kind).read(content)
        elif kind is Kind.ASSISTANT_MESSAGE:
            self.out.reply(kind, text(content))
        else:
            self.out.say(kind, text(content))

    def blocks(self, kind: Kind, shapes: set[str] | None = None) -> Content:
        """A reader for one message's blocks. With `shapes`, the formats that they give away are put there instead."""
        return Content(self.out, kind, self._block_readers, self.shapes if shapes is None else shapes)
