"""Redacting a history that is held in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from handoff_service.core.errors import invalid
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.redact import Redaction
from handoff_service.library.spill import Spill
from handoff_service.redaction.redactor import Redactor, account, dropped_note, learning, may_be_text
from handoff_service.redaction.scanner import Scanner, scanner_for


@dataclass(frozen=True, slots=True)
class RedactionRules:
    """Give this as `redact` to add to the built-in rules. Both are lists of regular expressions in RE2's syntax.

    Each of `patterns` finds a further kind of secret: its first group, or else the whole match. A secret that matches
    one of the `exceptions` is not hidden.
    """

    patterns: Sequence[str] = ()
    exceptions: Sequence[str] = ()


class RedactedHistory(NamedTuple):
    """A history and what goes with it, as they may be sent, and the account of what was hidden."""

    items: list[Item]
    user_text: str
    tools: tuple[ToolDefinition, ...]
    redaction: Redaction | None = None
    not_carried: tuple[str, ...] = ()


def scanner_of(redact: object) -> Scanner | None:
    """The scanner that a `redact` argument asks for, if any."""
    if not isinstance(redact, RedactionRules):
        if not isinstance(redact, bool):
            raise invalid(f"redact must be True, False or RedactionRules, not {type(redact).__name__}")
        return scanner_for() if redact else None
    for given in (redact.patterns, redact.exceptions):
        if not isinstance(given, list | tuple) or not all(isinstance(it, str) for it in given):
            raise invalid("the patterns and the exceptions of RedactionRules must each be a list of strings")
    return scanner_for(tuple(redact.patterns), tuple(redact.exceptions))


def redacted(history: RedactedHistory, scanner: Scanner | None, spill: Spill) -> RedactedHistory:
    if scanner is None:
        return history
    items = [spill.fill(it) if any(map(may_be_text, it.attachments)) else it for it in history.items]

    def hide(redactor: Redactor) -> RedactedHistory:
        hidden = list(map(redactor.item, items))
        return RedactedHistory(hidden, redactor.text(history.user_text), tuple(map(redactor.tool, history.tools)))

    done, redactor = learning(Redactor(scanner), hide)
    changed = {n: old for n, (old, new) in enumerate(zip(items, done.items, strict=True), 1) if new is not old}
    dropped = [n for n, old in changed.items() if old.state and not done.items[n - 1].state]
    user_text = "" if done.user_text is history.user_text else done.user_text
    return done._replace(
        redaction=account(redactor.hidden, tuple(changed), user_text), not_carried=dropped_note(dropped)
    )
