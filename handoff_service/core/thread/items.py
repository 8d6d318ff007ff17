"""An item: one thing said or done in a thread."""

from dataclasses import dataclass, field
from enum import StrEnum


class Kind(StrEnum):
    """What an item is: a message, some kind of tool activity, an event, or a provider's private data."""

    USER_MESSAGE = "user_message"
    ASSISTANT_MESSAGE = "assistant_message"
    SYSTEM_MESSAGE = "system_message"
    COMMAND = "command"
    FILE_CHANGE = "file_change"
    PLAN = "plan"
    TOOL_CALL = "tool_call"
    ERROR = "error"
    INTERRUPTION = "interruption"
    SUMMARY = "summary"
    REASONING = "reasoning"
    PROVIDER_STATE = "provider_state"


class Status(StrEnum):
    """How far an item has got. Every status but `IN_PROGRESS` is final."""

    IN_PROGRESS = "in_progress"
    COMPLETED = "completed"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class Role(StrEnum):
    """The side of the conversation that an item is shown on."""

    USER = "user"
    ASSISTANT = "assistant"


PRIVATE_KINDS = frozenset({Kind.REASONING, Kind.PROVIDER_STATE})
"""Stored, but never shown to another provider."""

TOOL_KINDS = frozenset({Kind.COMMAND, Kind.FILE_CHANGE, Kind.TOOL_CALL})


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file that goes with a message or a tool's result. Sizes are zero when unknown.

    The store keeps `data` apart from the item, under `content_hash`, and gives it back only when asked.
    """

    name: str = ""
    media_type: str = ""
    width: int = 0
    height: int = 0
    pages: int = 0
    url: str = ""
    data: bytes = b""
    content_hash: str = ""
    size_bytes: int = 0

    @property
    def size(self) -> int:
        """Of the content in bytes, whether or not it is loaded."""
        return len(self.data) or self.size_bytes

    @property
    def has_content(self) -> bool:
        """Whether there is more to send than a name: bytes, loaded or stored, or a link."""
        return bool(self.data or self.content_hash or self.url)

    @property
    def is_text(self) -> bool:
        return self.media_type.startswith(("text/", "application/json"))

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def plain_text(self) -> str:
        """The content of a text file in UTF-8, which any target can be sent as text."""
        try:
            return self.data.decode("utf-8-sig") if self.is_text else ""
        except UnicodeDecodeError:
            return ""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call as the model made it. `arguments` is JSON text, or raw text for a free-form tool."""

    name: str
    arguments: str = ""
    call_id: str = ""


@dataclass(frozen=True, slots=True)
class ProviderState:
    """Something that only its issuer can use: a signed thinking block, encrypted reasoning, a call's signature.

    `data_json` is the provider's own block as JSON, in the wire format `format`; `model` issued it.
    """

    format: str
    data_json: str
    model: str = ""


@dataclass(frozen=True, slots=True)
class Original:
    """How an item was spelled in the messages that it was read from, so that they can be sent again as they were.

    `parts` are JSON templates, valid in the wire formats `formats`, with holes for the item's own content. `extras`
    names the fields that only they hold, such as citations, and `extra_chars` is about their size. `model` is the one
    that the messages were for or from, if they said. A `hosted` call was run by the provider. `phase` and `namespace`
    are OpenAI's, which go back even when the rest cannot. `escapes` counts the characters that the item's whole output
    gains where a template quotes it as JSON.
    """

    formats: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    model: str = ""
    extras: tuple[str, ...] = ()
    extra_chars: int = 0
    hosted: bool = False
    phase: str = ""
    namespace: str = ""
    escapes: int = 0

    def then(self, later: "Original") -> "Original":
        """With that of a later message about the same item, such as a call's result."""
        formats = tuple(name for name in self.formats if name in later.formats)
        return Original(
            formats,
            self.parts + later.parts if formats else (),
            self.model or later.model,
            tuple(dict.fromkeys(self.extras + later.extras)),
            self.extra_chars + later.extra_chars,
            self.hosted or later.hosted,
            self.phase or later.phase,
            self.namespace or later.namespace,
            self.escapes + later.escapes,
        )


@dataclass(frozen=True, slots=True)
class Item:
    """A message, or a tool call together with its result.

    `text` is what a message, plan, summary or error says, and `output` is what a tool returned. A call that has no
    result yet is `IN_PROGRESS`. Items from one model reply share a `reply_id`, which is how parallel calls are known.
    `call` is present on any kind that a model produced through a tool. `original` is stored and exported, but is
    no part of the API.
    """

    kind: Kind
    text: str = ""
    status: Status = Status.COMPLETED
    call: ToolCall | None = None
    output: str = ""
    command: str = ""
    exit_code: int | None = None
    paths: tuple[str, ...] = ()
    change: str = ""
    attachments: tuple[Attachment, ...] = ()
    state: ProviderState | None = None
    reply_id: str = ""
    item_id: str = ""
    position: int = 0
    run_id: str = ""
    provider_thread_id: str = ""
    original: Original | None = field(default=None, repr=False, metadata={"internal": True})


def role_of(kind: Kind) -> Role:
    return Role.USER if kind in (Kind.USER_MESSAGE, Kind.SYSTEM_MESSAGE) else Role.ASSISTANT
