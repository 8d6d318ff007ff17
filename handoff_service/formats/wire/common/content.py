"""The loop that reads one message's content. Every reader is offered each block, so providers' blocks may be mixed."""

from collections.abc import Callable, Sequence

from handoff_service.core.thread.items import Attachment, Kind, ProviderState
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Malformed, Record, text
from handoff_service.formats.wire.common.attachments import attachment

BlockReader = Callable[["Content", Record], bool]


class Content:
    """Reads blocks into `out` as messages of `kind`. Text is gathered until something else comes between.

    `shapes` gains the wire formats that the blocks give away.
    """

    def __init__(self, out: Transcript, kind: Kind, readers: Sequence[BlockReader], shapes: set[str]) -> None:
        self.out, self.kind, self.shapes = out, kind, shapes
        self._readers = readers
        self._texts: list[str] = []
        self._files: list[Attachment] = []
        self._signature: ProviderState | None = None
        self._separator = "\n\n"

    def read(self, content: object, fragments: bool = False) -> None:
        """`fragments` says that neighbouring texts are pieces of one, not paragraphs."""
        if fragments:
            self._separator = ""
        for block in content if isinstance(content, list | tuple) else () if content is None else (content,):
            if isinstance(block, str):
                self._texts.append(text(block))
            else:
                self.out.read(self._block, block, "block")
        self._flush()

    def add_text(self, said: str, *, fragment: bool = False, signature: ProviderState | None = None) -> None:
        """A `fragment` may be part of a sentence, so the message's texts are then joined with nothing between."""
        self._texts.append(said)
        self._signature = signature or self._signature
        if fragment:
            self._separator = ""

    def before_action(self) -> None:
        """A model's text keeps its place among its calls. A person's text follows the results that it came with."""
        if self.kind is Kind.ASSISTANT_MESSAGE:
            self._flush()

    def _flush(self) -> None:
        said, files = self._separator.join(filter(None, self._texts)), tuple(self._files)
        if self.kind is not Kind.ASSISTANT_MESSAGE:
            self.out.say(self.kind, said, files)
        elif said or files:
            self.out.reply(self.kind, said, self._signature, files)
        self._texts, self._files, self._signature = [], [], None

    def _block(self, block: Record) -> None:
        kind = text(block.get("type"))
        if kind == "text":
            self.add_text(text(block.get("text")), fragment=bool(block.get("citations")))
        elif file := attachment(block):
            self._files.append(file)
            if "source" in block:
                self.shapes.add("anthropic")
        elif any(read(self, block) for read in self._readers):
            pass
        elif kind:
            self.before_action()
            self.out.skip(f"block {kind}")
        elif "text" in block:
            self.add_text(text(block["text"]))
        elif block:
            self.out.skip(f"block {next(iter(block))}")
        else:
            raise Malformed
