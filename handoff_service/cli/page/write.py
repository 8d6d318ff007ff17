"""Writing the page: one private file that loads nothing, and runs no script but its own."""

import argparse
import base64
from collections import Counter
from collections.abc import Mapping
from datetime import UTC
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from handoff_service.cli.output import hidden_line, words
from handoff_service.cli.page.drawing import strip_paths, window_bar
from handoff_service.cli.page.fates import APART, TREATMENTS, fates_of
from handoff_service.cli.page.request import request_blocks
from handoff_service.core.read.slices import MAX_SLICE
from handoff_service.core.text import printable
from handoff_service.core.thread.erasure import MARKER
from handoff_service.core.thread.redact import STAND_IN
from handoff_service.rpc.backend import Backend
from handoff_service.usecases.agents.files import write_private
from handoff_service.v1.handoff_pb2 import HandoffRecord, PrepareHandoffResponse
from handoff_service.v1.read_pb2 import ThreadReadRequest

_PAGE_CHARS = 20_000_000
"""The items share this much text equally, so a long thread shows less of each."""
_LEAST_CHARS = 200
_HEIGHTS = ((APART, 1), ("left-out", 2), ("pointed", 4), ("previewed", 7), ("whole", 10))
_WITHHELD = "Not shown: it holds a secret that this handoff hid, and that the thread alone does not give away."


class _Shown(NamedTuple):
    """An item's kind in words and the start of its text, with the number of characters that follow."""

    kind: str
    text: str
    more_chars: int = 0


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", type=_html_path, metavar="FILE.html", help="write a page that explains the handoff")


async def write_page(
    backend: Backend,
    path: Path,
    handoff: HandoffRecord,
    prepared: PrepareHandoffResponse | None = None,
    *,
    redact: bool = False,
) -> None:
    """Only the `prepared` response has the request and what was not carried. Items are read as they are today."""
    items = await _read_items(backend, handoff, redact or handoff.redacted)
    write_private(path, _render(handoff, items, prepared))


def _html_path(text: str) -> Path:
    """The file is replaced, so a slip must not name a log or a database."""
    if not text.lower().endswith((".html", ".htm")):
        raise argparse.ArgumentTypeError(f"{text!r} does not end in .html")
    if Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is a folder")
    return Path(text)


async def _read_items(backend: Backend, handoff: HandoffRecord, redact: bool) -> dict[int, _Shown]:
    chars = max(_LEAST_CHARS, min(MAX_SLICE, _PAGE_CHARS // (handoff.last_position + 1)))
    request = ThreadReadRequest(thread_id=handoff.thread_id, limit=100, max_chars_per_item=chars, redact=redact)
    shown, withheld = {}, set(handoff.unhidden)
    while request.after_position < handoff.last_position:
        page = await backend.call("ThreadRead", request)
        for item in page.items:
            status = words(item, "status")
            kind = words(item, "kind").removesuffix(" message") + ("" if status == "completed" else f", {status}")
            text = "\n".join([item.text, *(f"[attachment: {name}]" for name in item.attachments)])
            if item.position in withheld and text != MARKER:
                shown[item.position] = _Shown(kind, _WITHHELD)
            else:
                shown[item.position] = _Shown(kind, _plain(text), item.total_chars - len(item.text))
        if not page.HasField("next_after_position"):
            break
        request.after_position = page.next_after_position
    return shown


def _render(handoff: HandoffRecord, items: Mapping[int, _Shown], prepared: PrepareHandoffResponse | None) -> str:
    import jinja2  # here, so that other commands start without it

    fates = fates_of(handoff)
    private = {at for it in handoff.not_considered if words(it, "reason") == "private" for at in it.positions}
    rows = sorted(
        (at, index, tokens, *items.get(at, _Shown("reasoning", "") if at in private else _Shown("rolled back", "")))
        for index, fate in enumerate(fates)
        for at, tokens in zip(fate.positions, fate.tokens, strict=True)
    )
    request = [(label, _plain(text)) for label, text in request_blocks(prepared.payload)] if prepared else []
    stand_ins: dict[str, list[int]] = {found: [] for _, text in request for found in _stand_ins(text)}
    for position, _, _, _, text, _ in rows:
        for found in _stand_ins(text):
            stand_ins.setdefault(found, []).append(position)
    counts: Counter[str] = Counter()
    for fate in fates:
        counts[fate.treatment] += fate.item_count

    folder = files("handoff_service.cli.page")
    template, style, script = (folder.joinpath(f"page.{end}").read_text("utf-8") for end in ("html", "css", "js"))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {"number": "{:,}".format, "words": words, "hash": _hash}
    return environment.from_string(template).render(
        style=style,
        script=script,
        handoff=handoff,
        time=handoff.create_time.ToDatetime(UTC) if handoff.HasField("create_time") else None,
        budget=handoff.budget if handoff.HasField("budget") else None,
        segments=window_bar(handoff.budget),
        treatments=TREATMENTS | {APART: "Not considered"},
        counts=counts,
        fates=fates,
        strip=strip_paths([fates[row[1]].treatment for row in rows], _HEIGHTS),
        rows=rows,
        cut=sum(bool(it.more_chars) for at, it in items.items() if at <= handoff.last_position),
        data={
            "thread": handoff.thread_id,
            "redacted": handoff.redacted,
            "fates": [[it.treatment, it.name, it.label, it.explanation] for it in fates],
            "rows": rows,
        },
        stand_ins=sorted(stand_ins.items()),
        hidden=hidden_line(prepared.redaction) if prepared and prepared.HasField("redaction") else "",
        prepared=prepared,
        request=request,
    )


def _stand_ins(text: str) -> set[str]:
    return {found[0] for found in STAND_IN.finditer(text)}


def _plain(text: str) -> str:
    return printable(text.replace("\r\n", "\n"))


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(sha256(text.encode()).digest()).decode()}"
