"""What the frameworks' readers share: a message read part by part, and files and reasoning in providers' shapes."""

from collections.abc import Callable

from handoff_service.core.thread.items import Kind, Status
from handoff_service.formats.parsing.values import Record, label, sequence, text
from handoff_service.formats.wire.common.messages import Messages
from handoff_service.formats.wire.common.outputs import tool_output

_SCHEME_CHARS = 20


class Parts:
    """Reads one framework message into the transcript.

    Text and files are gathered as providers' content blocks, and go out as one item of `kind` when a call, a result
    or reasoning comes between.
    """

    def __init__(self, messages: Messages, framework: str, kind: Kind) -> None:
        self.out = messages.out
        self._messages, self._kind = messages, kind
        self._blocks: list[object] = []
        messages.shapes.add(framework)
        self.out.end_reply()

    def read(self, parts: object, read_part: Callable[["Parts", Record], None]) -> None:
        """Give each part to `read_part`. One that is malformed is counted, and costs no other."""
        for part in (parts,) if isinstance(parts, str) else sequence(parts):
            if isinstance(part, str):
                self.add(part)
            else:
                self.out.read(lambda record: read_part(self, record), part, "part")
        self.flush()

    def add(self, block: object) -> None:
        self._blocks.append(block)

    def flush(self) -> None:
        if self._blocks:
            blocks, self._blocks = self._blocks, []
            self._messages.blocks(self._kind, set()).read(blocks)

    def call(self, name: object, arguments: object, call_id: object, gemini_signature: object = None) -> None:
        self.flush()
        state = self.out.state("gemini", {"thoughtSignature": gemini_signature}) if gemini_signature else None
        self.out.call(text(name), arguments, text(call_id), state)

    def result(self, call_id: object, content: object, name: object, failed: bool = False) -> None:
        self.flush()
        output, files = tool_output(content, self.out.limits)
        status = Status.FAILED if failed else Status.COMPLETED
        self.out.result(text(call_id), output, status, name=label(name), attachments=files)

    def reasoning(self, readable: object, wire_format: str = "", block: Record | None = None) -> None:
        """`block` is the issuer's own form of the reasoning, where the framework kept enough to send it back."""
        self.flush()
        self.out.reply(Kind.REASONING, text(readable), self.out.state(wire_format, block) if block else None)

    def anthropic_reasoning(self, readable: object, signature: object, redacted: object = None) -> None:
        signed = {"type": "thinking", "thinking": text(readable), "signature": signature}
        self.reasoning(readable, "anthropic", {"type": "redacted_thinking", "data": redacted} if redacted else signed)

    def openai_reasoning(self, readable: object, item_id: object, encrypted: object) -> None:
        summary = [{"type": "summary_text", "text": text(readable)}] if readable else []
        item = {"type": "reasoning", "id": item_id, "summary": summary, "encrypted_content": encrypted}
        self.reasoning(readable, "openai-responses", {key: value for key, value in item.items() if value is not None})


def file_block(source: object, media_type: object = None, name: object = None, *, is_image: bool = False) -> Record:
    """The content block for a file whose `source` is bytes, base64 or a URL. Without a source it is only named."""
    media = label(media_type)
    is_url = isinstance(source, str) and ":" in source[:_SCHEME_CHARS]
    return {
        "type": "image" if is_image or media.startswith("image") else "file",
        "url" if is_url else "data": source,
        "media_type": media if "/" in media else None,
        "filename": label(name) or None,
    }
