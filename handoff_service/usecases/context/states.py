"""Which provider state goes back: only to its issuer, and only under the same request that it was issued under."""

from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter

from handoff_service.core.context.checkpoint import fingerprint
from handoff_service.core.context.model_state import ModelState
from handoff_service.core.context.render import CompactionPoint, RenderedContext
from handoff_service.core.thread.items import Item, ProviderState
from handoff_service.models.names import parse_name
from handoff_service.usecases.context.load import LoadedContext

_MAKERS = {"anthropic": "claude", "bedrock": "claude", "gemini": "gemini", "openai-responses": "openai"}
"""Who is taken to have issued state that was stored without a model's name."""


def may_have_state(loaded: LoadedContext, position: int, provider_thread_id: str) -> bool:
    """A native thread has a prompt and a history of its own, which no context repeats."""
    after = max(loaded.state.state_after, loaded.row.thread.fork_position or 0)
    return position > after and provider_thread_id not in loaded.native_threads


def own_states(loaded: LoadedContext, items: Mapping[int, Item]) -> dict[int, ProviderState]:
    format, profile = loaded.request.target.format, loaded.inputs.counter.profile
    found = {
        position: item.state
        for position, item in items.items()
        if item.state and item.state.format == format and may_have_state(loaded, position, item.provider_thread_id)
    }
    issuers = {state.model for state in found.values()} - {""}
    own = {model for model in issuers if parse_name(model).base == parse_name(profile.model).base}
    own |= {""} if _MAKERS.get(format) == profile.family else set()
    return {position: state for position, state in found.items() if state.model in own}


def remembered(loaded: LoadedContext, cut: CompactionPoint, view: RenderedContext) -> ModelState:
    """The memory once this request is sent. `state_after` moves if it does not begin as the last one did."""
    inputs, state = loaded.inputs, loaded.state
    opening = fingerprint(loaded.kept.shape, cut, inputs.system, inputs.tools, inputs.notes, view.marker)
    transient = inputs.has_roles and (view.transient or bool(loaded.request.attachments))
    revision = None
    if transient or state.transient_at is not None:
        revision = max(map(attrgetter("revision"), loaded.metas), default=0)
    untouched = loaded.as_sent and not (cut.layer or inputs.notes or inputs.checkpoint or view.shortened)
    continues = untouched or (opening == state.opening and state.transient_at in (None, revision))
    return replace(
        state,
        opening=opening,
        state_after=state.state_after if continues else inputs.last_position,
        transient_at=revision if transient else None,
    )
