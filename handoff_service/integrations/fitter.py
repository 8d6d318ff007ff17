"""What every adapter does: choose the window, fit the request, learn from an overflow, and fail without harm."""

import json
import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Generic, TypeVar

from cachetools import LRUCache

from handoff_service.core.errors import invalid
from handoff_service.core.read.tools import READ_TOOLS
from handoff_service.formats.importers import read_tools
from handoff_service.integrations.redaction import MessageRedactor
from handoff_service.integrations.splice import MessageShape, splice
from handoff_service.library.context import FittedContext, fit
from handoff_service.library.redaction import RedactionRules, scanner_of
from handoff_service.models.catalog import resolve_model
from handoff_service.models.overflow import classify_error
from handoff_service.redaction.redactor import Redactor, account, learning

M = TypeVar("M")
T = TypeVar("T")
Redact = bool | RedactionRules
ContextWindow = int | Mapping[str, int] | None
"""A window in tokens for every model, or for some models by name."""

log = logging.getLogger("handoff_service.integrations")

READ_TOOL_SCHEMAS = {
    tool.name: {"name": tool.name, "description": tool.description, "parameters": json.loads(tool.parameters_json)}
    for tool in READ_TOOLS
}

_REMEMBERED = 4_096
_UNBOUNDED = 10**9
_UNSTATED_SHARE = 0.6
"""The window that is assumed after an overflow which states no limit, as a share of the request that was refused."""


@dataclass(frozen=True, slots=True)
class FrameworkRequest(Generic[M]):
    """A framework's request to one model, and what the framework knows of that model.

    `aliases` are other names that the caller may know the model by. `endpoint` tells apart models of one name.
    `system` is a system prompt that the framework keeps outside `messages`. `opening` tells conversations apart.
    """

    shape: MessageShape[M]
    messages: Sequence[M]
    model: str
    opening: Hashable
    endpoint: str = ""
    aliases: Sequence[str] = ()
    window: int | None = None
    max_output_tokens: int | None = None
    system: object = None
    tools: Sequence[object] = ()
    read_tools: bool = False


@dataclass(frozen=True, slots=True)
class Fitted(Generic[M]):
    """The messages to send in place of a request's own, and the context that they came from."""

    messages: list[M]
    context: FittedContext
    has_read_tools: bool

    @property
    def tokens(self) -> int:
        return self.context.budget.used_tokens


class Fitter:
    """Fits requests for one adapter. It is safe to share between threads, and its methods block.

    It keeps no conversation's text, only windows: those that providers have stated, by model, and those that an
    overflow called for, by model and conversation. A request is given as a function that describes it, so that a
    failure there is caught too. One that `redacts` catches none.
    """

    def __init__(self, context_window: ContextWindow, redact: Redact = False) -> None:
        windows = context_window.values() if isinstance(context_window, Mapping) else [context_window]
        if any(window is not None and (type(window) is not int or window <= 0) for window in windows):
            raise invalid(f"context_window must be a positive whole number, or one for each model: {context_window!r}")
        self._given = context_window
        self._learned: LRUCache[Hashable, int] = LRUCache(_REMEMBERED)
        self._lock = threading.Lock()
        self._scanner = scanner_of(redact)
        self.redacts = self._scanner is not None

    def redacted(self, parts: T) -> T:
        """The parts of a request with their secrets hidden, if that was asked for. Do this before fitting it."""
        if self._scanner is None:
            return parts

        def hide(redactor: Redactor) -> tuple[T, int]:
            messages = MessageRedactor(redactor)
            return messages.value(parts), messages.dropped

        (hidden, dropped), redactor = learning(Redactor(self._scanner), hide)
        if (said := account(redactor.hidden, ())).count:
            log.info("hid %d secrets (%s)", said.count, ", ".join(said.kinds))
        if dropped:
            log.warning("dropped signed reasoning that holds a secret (%d)", dropped)
        return hidden

    def fit(self, describe: Callable[[], FrameworkRequest[M]]) -> Fitted[M] | None:
        """None says to send the request as it is: it fits, its model's window is unknown, or fitting failed."""
        try:
            request = describe()
            window = self._window(request)
            return _fitted(request, window) if window else None
        except Exception:
            if self.redacts:
                raise
            log.warning("could not fit the request, so it is sent as it is", exc_info=True)
            return None

    def refit(
        self, describe: Callable[[], FrameworkRequest[M]], sent: Fitted[M] | None, error: BaseException
    ) -> Fitted[M] | None:
        """A smaller request than the one that met `error`, if that was an overflow."""
        return self.fit(describe) if self.learn(describe, sent.tokens if sent else None, error) else None

    def learn(self, describe: Callable[[], FrameworkRequest[M]], tokens: int | None, error: BaseException) -> bool:
        """Whether `error` is an overflow. If so, the conversation's later requests to this model are smaller.

        `tokens` is the size of what was sent, if that was not the request as it is.
        """
        try:
            verdict = classify_error(error)
            if not verdict.overflow:
                return False
            request = describe()
            refused = tokens or _context(request, _UNBOUNDED).budget.used_tokens
            window = int(refused * _UNSTATED_SHARE)
            if verdict.limit:  # scaled to our count, where the provider's is higher
                window = min(refused, verdict.limit * refused // max(refused, verdict.used or 0))
                self._remember(_model_key(request), verdict.limit)
            _context(request, window)  # raises if no request can be so small, and then the window is of no use later
            self._remember(_conversation_key(request), window)
            log.info("%s refused about %d tokens, so its window is taken as %d", request.model, refused, window)
        except Exception:
            log.warning("could not make the request smaller after an error", exc_info=True)
            return False
        return True

    def _remember(self, key: Hashable, window: int) -> None:
        with self._lock:
            self._learned[key] = window

    def _window(self, request: FrameworkRequest[M]) -> int | None:
        given = self._given
        if isinstance(given, Mapping):
            given = next((given[name] for name in (request.model, *request.aliases) if name in given), None)
        windows = [given or request.window or resolve_model(request.model).context_window]
        if self._learned:
            keys = _model_key(request), _conversation_key(request)
            with self._lock:
                windows += map(self._learned.get, keys)
        return min(filter(None, windows), default=None)


def opening_of(messages: Sequence[object]) -> Hashable:
    """A conversation is known by how it opens. Two that open alike share no more than a window."""
    return hash(repr(messages[:2]))


def _model_key(request: FrameworkRequest[M]) -> Hashable:
    return request.model, request.endpoint


def _conversation_key(request: FrameworkRequest[M]) -> Hashable:
    """The output limit is part of it, since many providers count that against the window."""
    return _model_key(request), request.opening, request.max_output_tokens


def _context(request: FrameworkRequest[M], window: int) -> FittedContext:
    return fit(
        {"system": request.system, "messages": request.messages},
        model=request.model,
        to=request.shape.format,
        context_window=window,
        tool_definitions=request.tools,
        # Programs often ask for as much output as the whole window, and many servers allow it.
        max_output_tokens=max(0, min(request.max_output_tokens or 0, window // 2)),
        read_tools=request.read_tools,
    )


def _fitted(request: FrameworkRequest[M], window: int) -> Fitted[M] | None:
    tools, ours = read_tools(request.tools, Counter()), tuple(READ_TOOL_SCHEMAS)
    # A caller's own read tools, such as our MCP server's, read other threads: `fit` must not point the model to them.
    renamed = [replace(tool, name=f"{tool.name}_") if tool.name.endswith(ours) else tool for tool in tools]
    is_free = not any(tool.name in ours for tool in tools)
    request = replace(request, tools=renamed, read_tools=request.read_tools and is_free)
    context = _context(request, window)
    if not context.changed:
        return None
    messages = splice(request.messages, context, request.shape)
    log.info(
        "fitted the request to the %d-token window of %s: it has about %d tokens, without %d items (%s)",
        *(window, request.model, context.budget.used_tokens, len(context.omitted), _spans(context.omitted)),
    )
    for warning in context.warnings:
        log.info("%s", warning)
    return Fitted(messages, context, request.read_tools)


def _spans(references: Sequence[str]) -> str:
    """`#1, #2, #3, #7` as `#1-#3, #7`."""
    runs = groupby(enumerate(references), lambda pair: int(pair[1].lstrip("#")) - pair[0])
    names = ([name for _, name in run] for _, run in runs)
    return ", ".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in names)
