"""Answering a model's `thread_read` and `thread_search` from the store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import anyio

from handoff_service.core.budget.media_limits import MB, MediaLimits, MediaSupport
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.errors import HandoffError
from handoff_service.core.read.answers import ReadCall, ToolAnswer, closed_thread
from handoff_service.core.read.attachments import returnable
from handoff_service.core.read.pages import ThreadText
from handoff_service.core.read.ranking import Hits, ThreadSearch
from handoff_service.core.request.attachments import keeping
from handoff_service.core.text import compact_json
from handoff_service.core.thread.items import Attachment, ToolCall
from handoff_service.formats.wire import media_support, tool_result
from handoff_service.usecases.common.redaction import filter_of, redacting
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.common.target import Target, resolve_target
from handoff_service.usecases.read.search import ranked_hits
from handoff_service.usecases.read.thread_read import thread_read

_IMAGES = ("image/png", "image/jpeg", "image/webp", "image/gif")
_ANY_PROVIDER = MediaLimits(10 * MB, 20, 3_750_000, 8_000)


@dataclass(frozen=True, slots=True)
class AnswerToolCall:
    """A model's tool call, the thread that it may read, and the target whose window the answer must fit."""

    thread_id: str
    call: ToolCall
    target: Target = field(default_factory=Target)
    whole_project: bool = False


async def answer_tool_call(service: Service, caller: Caller, request: AnswerToolCall) -> ToolAnswer:
    target, caller = request.target, redacting(service, caller, request.target.redact)
    sizing = Target(target.model or "unknown", target.format or "text")
    counter = (await anyio.to_thread.run_sync(resolve_target, sizing, service.settings.models)).counter
    call = ReadCall(request.call, counter, target.context_window)
    try:
        result = await _run(service, caller, request, call)
        position = call.attachments_at(result)
        media = _result_media(target.format, counter.profile)
        pick = partial(returnable, media=media, pricing=counter.profile.media, window=call.window)
        returned = await _attachments(service, caller, result.thread_id, position, pick) if position else {}
        answer = replace(call.answer(result, returned), attachments=tuple(returned.values()))
    except HandoffError as error:
        answer = call.refusal(error)
    if not target.format:
        return answer
    message = tool_result(target.format, request.call, answer.text, answer.is_error, answer.attachments)
    return replace(answer, message=compact_json(message), attachments=())


async def _attachments(
    service: Service, caller: Caller, thread_id: str, position: int, pick: Callable[[Sequence[Attachment]], list[int]]
) -> dict[int, Attachment]:
    """By index, the picked attachments of an item, with their bytes."""
    hide = await filter_of(service, caller, thread_id)
    async with service.store.read() as tx:
        key = (await tx.threads.get(caller.tenant, thread_id)).key
        items = [keeping(item, pick(item.attachments)) for item in (await tx.items.load(key, [position])).values()]
        filled = hide.items(await tx.blobs.fill(key, items)).values()
    return {index: it for item in filled for index, it in enumerate(item.attachments) if it.has_content}


def _result_media(format: str, profile: ModelProfile) -> MediaSupport:
    """With no format the caller builds the result, as an MCP client does, and gets images that any provider takes."""
    if format:
        return media_support(format, profile, in_result=True)
    return MediaSupport(lambda it: bool(profile.accepts_images and it.size and it.media_type in _IMAGES), _ANY_PROVIDER)


async def _run(service: Service, caller: Caller, request: AnswerToolCall, call: ReadCall) -> ThreadText | Hits:
    spans_project = request.whole_project and not caller.thread_id
    granted, named = request.thread_id, call.thread_named(request.thread_id)
    if named != granted and not (spans_project and await _in_one_project(service, caller, granted, named)):
        raise closed_thread(granted)
    wanted = call.request(named)
    if isinstance(wanted, ThreadSearch):
        return await ranked_hits(service, caller, replace(wanted, whole_project=spans_project), for_model=True)
    # As the holder of a read token, the model is kept from another provider's reasoning.
    return await thread_read(service, replace(caller, thread_id=named), wanted)


async def _in_one_project(service: Service, caller: Caller, granted: str, named: str) -> bool:
    async with service.store.read() as tx:
        home, other = await tx.threads.get(caller.tenant, granted), await tx.threads.find(caller.tenant, named)
    return bool(other and home.thread.project and other.thread.project == home.thread.project)
