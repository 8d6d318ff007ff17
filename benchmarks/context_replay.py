"""Replay long logs request by request into small windows, with no summariser.

    python -m benchmarks.context_replay FOLDER

FOLDER holds agent logs, at any depth. Those of over 32,768 tokens are replayed. Claude's requests have cache
marks, and go through a model of its cache. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import importlib
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

from benchmarks.prompt_cache import PromptCache, unmarked
from handoff_service.config import Settings
from handoff_service.core.budget.attachments import attachment_tokens
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.context.render import replies
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import Limits
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.core.thread.projection import shown_text
from handoff_service.formats.importers import read_file
from handoff_service.formats.wire.common.attachments import attachment
from handoff_service.models.catalog import resolve_model
from handoff_service.models.media import measured
from handoff_service.models.tokens import count_tokens
from handoff_service.rpc.backend import Direct
from handoff_service.usecases.common.service import Caller, open_service
from handoff_service.usecases.ingest.append import Append, append
from handoff_service.v1.context_pb2 import PrepareContextRequest
from handoff_service.v1.handoff_pb2 import PrepareHandoffRequest, Target
from handoff_service.v1.threads_pb2 import CreateThreadRequest

request_rules = importlib.import_module("tests.support.request_rules")  # untyped, and shares no code with the renderers

WINDOWS = (8_192, 32_768, 128_000)
TARGETS = (("gpt-4o", "openai-chat"), ("claude-opus-4-7", "anthropic"))
LONG = 32_768
STABLE_FROM, STABLE_SHARE = 32_768, 0.9
CACHED_SHARE = 0.85
_HANDOFF_EVERY = 8
_MESSAGE_TOKENS = 4
_NOT_TEXT = ("signature", "source", "image_url", "file")
_CAN_FIT_SHARE = 0.85
_SIGNATURE_CHARS_PER_TOKEN = 3.5
"""Claude is billed for the reasoning that a signature encrypts. A real log's usage gives 3.57, over 102 replies."""

_count = lru_cache(maxsize=20_000)(count_tokens)


@dataclass
class Tally:
    """`refused` requests were for a user message that cannot fit. `lost` counts those that lack one which can."""

    requests: int = 0
    overflows: int = 0
    faulty: int = 0
    refused: int = 0
    lost_first: int = 0
    lost_current: int = 0
    stable: int = 0
    followers: int = 0
    deep_cuts: int = 0
    cuts: int = 0
    cached_tokens: float = 0
    input_tokens: float = 0
    context_seconds: list[float] = field(default_factory=list)
    handoff_seconds: list[float] = field(default_factory=list)

    @property
    def stability(self) -> float:
        return self.stable / max(self.followers, 1)

    @property
    def cached_share(self) -> float:
        return self.cached_tokens / max(self.input_tokens, 1)

    @property
    def cost_ratio(self) -> float:
        return fmean(self.context_seconds) / fmean(self.handoff_seconds)

    def is_sound(self, window: int) -> bool:
        broken = self.overflows + self.faulty + self.lost_first + self.lost_current
        return not broken and (window < STABLE_FROM or self.stability >= STABLE_SHARE)

    def plus(self, other: "Tally") -> "Tally":
        return Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})


def items_of(path: Path) -> list[Item]:
    events = read_file(path, Limits()).events
    return [replace(item, position=n) for n, item in enumerate((e for e in events if isinstance(e, Item)), 1)]


def is_long(items: Sequence[Item]) -> bool:
    return sum(count_tokens(shown_text(item)) for item in items if item.kind not in PRIVATE_KINDS) > LONG


async def replay(items: Sequence[Item], model: str, format: str, window: int) -> Tally:
    """A request is made wherever the log has a model's reply."""
    tally, profile = Tally(), resolve_model(model)
    factor = profile.safety_factor
    cache = PromptCache(lambda block: _block_tokens(block, profile)) if format == "anthropic" else None
    target = Target(model=model, format=format, context_window=window, cache_marks=bool(cache))
    asked: list[str] = []
    previous: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        async with open_service(Settings(db=f"{folder}/replay.db")) as service:
            backend = Direct(service)
            await backend.call("CreateThread", CreateThreadRequest(thread_id="t"))
            for new in _between_requests(items):
                await append(service, Caller(), Append("t", items=tuple(new)))
                asked += [item.text for item in new if item.kind is Kind.USER_MESSAGE]
                first, current = (asked[0], asked[-1]) if asked else ("", "")
                current_fits = _count(current) * factor <= window * _CAN_FIT_SHARE
                both = _count(first) + (_count(current) if current_fits and len(asked) > 1 else 0)
                tally.requests += 1
                try:
                    start = perf_counter()
                    context = await backend.call("PrepareContext", PrepareContextRequest(thread_id="t", target=target))
                    tally.context_seconds.append(perf_counter() - start)
                except HandoffError as error:
                    if error.reason is not Reason.CONTEXT_TOO_LARGE or current_fits:
                        raise
                    tally.refused += 1
                    continue
                if tally.requests % _HANDOFF_EVERY == 1:
                    await _time_handoff(backend, target, tally)
                payload = json.loads(context.payload)
                if cache:
                    cached, sent = cache.send(payload)
                    tally.cached_tokens += cached
                    tally.input_tokens += sent
                    payload = unmarked(payload)
                texts, messages = list(_strings(payload)), list(map(json.dumps, payload["messages"]))
                unread = sum(map(len, _signatures(payload))) / _SIGNATURE_CHARS_PER_TOKEN + _media_tokens(
                    payload, profile
                )
                tally.overflows += sum(map(_count, texts)) * factor + unread + _MESSAGE_TOKENS * len(messages) > window
                tally.faulty += bool(request_rules.faults(format, payload))
                tally.lost_current += current_fits and not any(current in text for text in texts)
                tally.lost_first += both * factor <= window * _CAN_FIT_SHARE and not any(first in t for t in texts)
                tally.followers += bool(previous)
                tally.stable += bool(previous) and messages[: len(previous)] == previous
                tally.cuts += context.compacted
                tally.deep_cuts += context.compacted and 2 * context.budget.used_tokens <= context.budget.trigger
                previous = messages
    return tally


async def _time_handoff(backend: Direct, target: Target, tally: Tally) -> None:
    request = PrepareHandoffRequest(thread_id="t", target=target, user_text="Carry on.")
    start = perf_counter()
    await backend.call("PrepareHandoff", request)
    tally.handoff_seconds.append(perf_counter() - start)


def _between_requests(items: Sequence[Item]) -> Iterator[list[Item]]:
    new: list[Item] = []
    for reply in replies(items):
        if reply[0].reply_id and any(item.kind not in (*PRIVATE_KINDS, Kind.SYSTEM_MESSAGE) for item in new):
            yield new
            new = []
        new += reply


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [child for key, child in value.items() if key not in _NOT_TEXT]
    if isinstance(value, list):
        for child in value:
            yield from _strings(child)
    else:
        yield str(value)


def _block_tokens(block: Any, profile: ModelProfile) -> float:
    text, signed = sum(map(_count, _strings(block))), len(block.get("signature", ""))
    return text * profile.safety_factor + signed / _SIGNATURE_CHARS_PER_TOKEN + _media_tokens(block, profile)


def _media_tokens(value: Any, profile: ModelProfile) -> int:
    """Images and documents cost what the provider's formula says, whatever the length of their base64."""
    if isinstance(value, dict):
        if value.get("type") in ("image", "image_url", "document", "file") and (file := attachment(value)):
            return attachment_tokens(measured(file), profile.media)
        value = [value.get(key) for key in ("messages", "content")]
    return sum(_media_tokens(child, profile) for child in value) if isinstance(value, list) else 0


def _signatures(payload: Any) -> Iterator[str]:
    contents = (message["content"] for message in payload["messages"] if isinstance(message["content"], list))
    return (block.get("signature", "") for content in contents for block in content)


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--window", type=int, action="append", help="in place of the usual three")
    parser.add_argument("--to", choices=[format for _, format in TARGETS], help="only this target")
    parser.add_argument("--each", action="store_true", help="print each log's figures on standard error")
    arguments = parser.parse_args()
    logs = {path: items for path in sorted(arguments.folder.rglob("*.json*")) if is_long(items := items_of(path))}
    if not logs:
        parser.error(f"no log of over {LONG:,} tokens in {arguments.folder}")
    print(f"{len(logs)} logs\n")
    print(
        "| model | window | requests | overflows | orphans or other faults | first message lost | current message lost"
        " | refused | cuts to half the trigger | same prefix | same prefix, worst log | time / PrepareHandoff"
        " | input tokens cached |"
    )
    print("|---" * 13 + "|")
    met = True
    for model, format in (it for it in TARGETS if arguments.to in (None, it[1])):
        for window in arguments.window or WINDOWS:
            total, worst = Tally(), 1.0
            for path, items in logs.items():
                tally = await replay(items, model, format, window)
                total, worst = total.plus(tally), min(worst, tally.stability)
                if arguments.each:
                    figures = (f"{it:.3f}" for it in (tally.stability, tally.cost_ratio, tally.cached_share))
                    print(path.name, tally.requests, *figures, file=sys.stderr)
            counts = (
                total.requests,
                total.overflows,
                total.faulty,
                total.lost_first,
                total.lost_current,
                total.refused,
            )
            cells = [model, *(f"{n:,}" for n in (window, *counts)), f"{total.deep_cuts} of {total.cuts}"]
            cells += [f"{total.stability:.1%}", f"{worst:.1%}", f"{total.cost_ratio:.2f}"]
            print("|", " | ".join([*cells, f"{total.cached_share:.1%}" if total.input_tokens else ""]), "|", flush=True)
            met = met and not (window >= STABLE_FROM and total.input_tokens and total.cached_share < CACHED_SHARE)
            met = met and total.is_sound(window) and total.cost_ratio <= 1
    return int(not met)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
