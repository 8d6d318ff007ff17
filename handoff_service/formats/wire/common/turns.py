"""A conversation that already obeys its target's rules. A format's module only has to spell it."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from handoff_service.core.thread.items import Role

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Media:
    """An image or document, given by `url` or else by `base64`."""

    name: str
    media_type: str
    base64: str = ""
    url: str = ""

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def link(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.base64}"


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call with an id and a name that the target accepts.

    `arguments` and `arguments_json` are the same object. `signature` holds fields to set beside the call.
    """

    id: str
    name: str
    arguments: Json
    arguments_json: str
    signature: Json
    namespace: str = ""


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a call returned. `text` is empty only beside `media`."""

    id: str
    name: str
    text: str
    is_error: bool
    media: tuple[Media, ...] = ()


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool's definition as the target accepts it. `extra` holds the caller's own fields, such as `defer_loading`.

    With `original`, that entry is sent instead. `property_keys` gives the stand-ins that `schema` has for illegal keys.
    """

    name: str
    description: str
    schema: Json
    strict: bool = False
    extra: Json = field(default_factory=dict)
    original: Json | None = None
    builtin: bool = False
    property_keys: dict[str, str] = field(default_factory=dict)

    def declared(self, schema_key: str) -> Json:
        """The fields that every format has. A blank description is left out, since some refuse it."""
        described = {"description": self.description} if self.description.strip() else {}
        return {"name": self.name, **described, schema_key: self.schema} | ({"strict": True} if self.strict else {})


@dataclass(slots=True)
class UserTurn:
    """What the user's side says between two of the assistant's turns."""

    texts: list[str] = field(default_factory=list)
    media: list[Media] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n\n".join(self.texts)


@dataclass(slots=True)
class Passage:
    """A stretch of an assistant's turn: its text, after the reasoning blocks that led to it. Either may be missing."""

    state: list[Json] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    phase: str = ""

    @property
    def text(self) -> str:
        return "\n\n".join(self.texts)


@dataclass(slots=True)
class AssistantTurn:
    """An assistant turn. Its calls come last, and `results` answers them in order in the turn that follows."""

    passages: list[Passage] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)


@dataclass(slots=True)
class RecordedTurn:
    """Messages that are spelled already. Those of the assistant's side end with the results of its `calls`."""

    role: Role
    messages: list[Json]
    calls: list[Call] = field(default_factory=list)
    has_state: bool = True


Turn = UserTurn | AssistantTurn | RecordedTurn


@dataclass(frozen=True, slots=True)
class Request:
    """A request that obeys its target's rules, ready for a wire format to write as JSON.

    `unsigned_reply` holds the fields that an assistant message needs when its own state does not give them, and
    `fields` those of the request body that are spelled already. With `lost_marks`, the caller had set cache marks
    that are not in it.
    """

    system: str
    turns: list[Turn]
    tools: list[Tool]
    unsigned_reply: Json
    fields: Json
    lost_marks: bool


class FormatWriter(Protocol):
    """The module of one wire format."""

    def payload(self, request: Request) -> Json: ...

    def tools(self, definitions: list[Tool]) -> list[Json]: ...

    def answer(self, result: ToolResult) -> Json: ...
