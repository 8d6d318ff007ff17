"""What every adapter does: choose the window, fit the request, learn from an overflow, and fail without harm."""

import json
import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Generic, TypeVar

from cachetools import LRUCache

from handoff_service.core.budget.media_limits import NO_LIMITS
from handoff_service.core.errors import HandoffError, invalid
from handoff_service.core.read.tools import READ_TOOLS
from handoff_service.core.text import json_bytes
from handoff_service.formats.importers import read_tools
from handoff_service.integrations.redaction import MessageRedactor
from handoff_service.integrations.splice import MessageShape, splice
from handoff_service.library.arguments import read_history
from handoff_service.library.context import FittedContext, fit
from handoff_service.library.redaction import RedactionRules, scanner_of
from handoff_service.models.catalog import resolve_model
from handoff_service.models.exceptions import text_and_status
from handoff_service.models.overflow import classify_error
from handoff_service.redaction.redactor import Redactor, account, learning
from handoff_service.usecases.context.oversize import is_oversize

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
"""The limit that is assumed after a refusal which states none, as a share of the request that was refused."""

_WINDOWS_FOR_BYTES = tuple(int(512 * 1.4**step) for step in reversed(range(28)))
"""Tried in turn on a request of too many bytes. They are fixed, so that its cut holds from turn to turn."""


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

    It keeps no conversation's text, only limits: the windows that providers have stated, by model, and the windows and
    bytes that a refusal called for, by model and conversation. A request is given as a function that describes it, so
    that a failure there is caught too. One that `redacts` catches none.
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
            if fitted := self._within_limits(request):
                _log_cut(request.model, fitted.context)
            return fitted
        except Exception:
            if self.redacts:
                raise
            log.warning("could not fit the request, so it is sent as it is", exc_info=True)
            return None

    def refit(
        self, describe: Callable[[], FrameworkRequest[M]], sent: Fitted[M] | None, error: BaseException
    ) -> Fitted[M] | None:
        """A smaller request than the one that met `error`, if that refused it for its size."""
        return self.fit(describe) if self.learn(describe, sent.tokens if sent else None, error) else None

    def learn(self, describe: Callable[[], FrameworkRequest[M]], tokens: int | None, error: BaseException) -> bool:
        """Whether `error` is an overflow or a 413 that a cut helps. If so, the conversation's requests are cut to suit.

        `tokens` is the size of what was sent, if that was not the request as it is.
        """
        try:
            verdict = classify_error(error)
            if is_oversize(*text_and_status(error), verdict):
                return self._learn_bytes(describe())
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

    def _learn_bytes(self, request: FrameworkRequest[M]) -> bool:
        """Too many bytes say nothing of the window, so a request of fewer is not cut on their account."""
        sent = self._within_limits(request)
        refused = _bytes_of(sent.messages if sent else request.messages)
        most = int(refused * _UNSTATED_SHARE)
        if not _cut_to_bytes(request, sent, most):
            return False
        self._remember(_bytes_key(request), most)
        log.info("%s refused about %d bytes, so its limit is taken as %d", request.model, refused, most)
        return True

    def _remember(self, key: Hashable, limit: int) -> None:
        with self._lock:
            self._learned[key] = limit

    def _within_limits(self, request: FrameworkRequest[M]) -> Fitted[M] | None:
        window = self._window(request)
        fitted = _fitted(request, window) if window else None
        with self._lock:
            most = self._learned.get(_bytes_key(request))
        if most and _bytes_of(fitted.messages if fitted else request.messages) > most:
            return _cut_to_bytes(request, fitted, most) or fitted
        return fitted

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


def _bytes_key(request: FrameworkRequest[M]) -> Hashable:
    return "bytes", _conversation_key(request)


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
    return Fitted(splice(request.messages, context, request.shape), context, request.read_tools)


def _cut_to_bytes(request: FrameworkRequest[M], fitted: Fitted[M] | None, most: int) -> Fitted[M] | None:
    """A cut beyond that of `fitted`, to `most` bytes, or None if the latest messages alone have more.

    The tail is the caller's own messages, so their attachments go only as a smaller window moves them to the head.
    """
    tokens = fitted.tokens if fitted else _context(request, _UNBOUNDED).budget.used_tokens
    with suppress(HandoffError):  # no request fits this window, nor a smaller one
        for window in _WINDOWS_FOR_BYTES:
            if window < tokens and (smaller := _fitted(request, window)) and _bytes_of(smaller.messages) <= most:
                return smaller
    return None


def _bytes_of(messages: Sequence[object]) -> int:
    """About what the messages take in a request's body."""
    items, _ = read_history(messages, templates=False)
    texts = (text for it in items for text in (it.call.arguments if it.call else it.text, it.output))
    return sum(map(json_bytes, texts)) + sum(NO_LIMITS.load(file).bytes for it in items for file in it.attachments)


def _log_cut(model: str, context: FittedContext) -> None:
    budget = context.budget
    log.info(
        "fitted the request to the %d-token window of %s: it has about %d tokens, without %d items (%s)",
        *(budget.window, model, budget.used_tokens, len(context.omitted), _spans(context.omitted)),
    )
    for warning in context.warnings:
        log.info("%s", warning)


def _spans(references: Sequence[str]) -> str:
    """`#1, #2, #3, #7` as `#1-#3, #7`."""
    runs = groupby(enumerate(references), lambda pair: int(pair[1].lstrip("#")) - pair[0])
    names = ([name for _, name in run] for _, run in runs)
    return ", ".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in names)
