"""Recovering from a request that was refused for its bytes, which says nothing of the model's window."""

import re
from dataclasses import replace

from handoff_service.core.context.model_state import ModelState
from handoff_service.models.overflow import ErrorVerdict
from handoff_service.store.record_types import MODEL_STATES
from handoff_service.store.tables.pruning import hold_thread
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.context.choose import choose
from handoff_service.usecases.context.messages import ContextId, PrepareContext

_CONTENT_TOO_LARGE = 413
_WORDING = re.compile(r"(?:request|payload|entity)[ _]too[ _]large|payload size exceeds", re.IGNORECASE)


def is_oversize(message: str, status: int | None, verdict: ErrorVerdict) -> bool:
    """Some providers answer 413 to too many tokens or to a rate limit, and those have verdicts of their own."""
    if verdict.overflow or verdict.rate_limit:
        return False
    return status == _CONTENT_TOO_LARGE or bool(_WORDING.search(message))


async def halve_attachments(service: Service, caller: Caller, request: PrepareContext, issued: ContextId) -> bool:
    """Hold this model's later contexts to half the attachments' bytes of `issued`. False if its text is to blame."""
    chosen = await choose(service, caller, request)
    loaded, rendered = chosen.loaded, chosen.planned.request
    has_changed = issued.last_position == loaded.inputs.last_position and issued.estimate != rendered.estimate
    if has_changed and loaded.state.attachment_bytes:  # this report is a repeat
        return True
    if rendered.attachments.bytes <= rendered.attachments.text_bytes:
        return False
    async with service.store.write() as tx:
        await hold_thread(tx.connection, loaded.row.key)
        state = await tx.records.get(MODEL_STATES, loaded.row.key, issued.model_key) or ModelState(issued.model_key)
        halved = replace(state, attachment_bytes=rendered.attachments.bytes // 2)
        await tx.records.put(MODEL_STATES, loaded.row.key, halved)
    return True
