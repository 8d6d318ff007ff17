"""A compaction point, or cut: where a context's fixed head ends and its verbatim tail begins."""

from dataclasses import dataclass

from handoff_service.core.context.bounds import OutputCaps
from handoff_service.core.context.outputs import POINTERS
from handoff_service.core.request.conversation import Message
from handoff_service.core.thread.meta import Range

LAST_LAYER = 4


@dataclass(frozen=True, slots=True)
class CompactionPoint:
    """How a thread is shown until it next outgrows its window. The default, at layer 0, shortens nothing.

    It was made when the thread ended at `through`. `head` stands for all before `tail_position`, and is kept as text so
    that nothing can change its bytes. Results before `pointers_before` are pointers, and those from there to `through`
    share `reply_tokens` for each reply, if that is set.
    """

    layer: int = 0
    through: int = 0
    tail_position: int = 0
    pointers_before: int = 0
    reply_tokens: int = 0
    marker: str = ""
    head: tuple[Message, ...] = ()
    omitted: tuple[Range, ...] = ()
    summary_ids: tuple[str, ...] = ()

    def caps_at(self, position: int, usual: OutputCaps) -> OutputCaps:
        if position < self.pointers_before:
            return POINTERS
        return usual._replace(reply=self.reply_tokens) if self.reply_tokens and position <= self.through else usual
