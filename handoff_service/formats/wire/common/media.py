"""Which attachments a target can be sent, and in what form."""

import base64
from collections.abc import Iterable

from handoff_service.core.text import one_line, well_formed
from handoff_service.core.thread.items import Attachment
from handoff_service.formats.wire.common.rules import ANY_IMAGE, Rules
from handoff_service.formats.wire.common.turns import Media
from handoff_service.models.media import measured

_ALIASES = {"image/jpg": "image/jpeg"}
_GEMINI_FILES = "https://generativelanguage.googleapis.com/"
"""Uploads, which only Gemini can fetch."""


def reads(attachment: Attachment, rules: Rules) -> bool:
    """Whether the target can be given the content, as media or as text."""
    return _is_media(attachment, rules) or (attachment.is_text and bool(attachment.size))


def sort_out(attachments: Iterable[Attachment], rules: Rules) -> tuple[list[Media], list[str], list[str]]:
    """Those sent as media, the texts that stand for the others, and a note on each whose content is not sent.

    One whose bytes are stored but not loaded becomes media with no content, which serves for counting the rest.
    """
    media, texts, notes = [], [], []
    for given in attachments:
        it = measured(given) if given.url.startswith("data:") else given
        if _is_media(it, rules):
            url = "" if it.size else well_formed(it.url)
            media.append(Media(well_formed(it.name), _media_type(it), base64.b64encode(it.data).decode(), url))
        elif content := it.plain_text:
            texts.append(f"[Attached: {label(it)}]\n{content}")
        else:
            texts.append(f"[Attachment not sent: {label(it)}]")
            notes.append(f"attachment {label(it)}")
    return media, texts, notes


def announced(media: Iterable[Media]) -> list[str]:
    """A line for each file that has to go in a user's message after its own."""
    return [f"[attachment, in the next user message: {label(it)}]" for it in media]


def label(attachment: Attachment | Media) -> str:
    kind = f" ({one_line(attachment.media_type, 80)})" if attachment.media_type else ""
    return well_formed(one_line(attachment.name or attachment.url or "unnamed", 200) + kind)


def _media_type(attachment: Attachment) -> str:
    media_type = attachment.media_type.partition(";")[0].strip().lower()
    return _ALIASES.get(media_type, media_type)


def _is_media(attachment: Attachment, rules: Rules) -> bool:
    media_type, url = _media_type(attachment), attachment.url
    if not (media_type in rules.media_types or media_type in rules.sound_types) or not attachment.has_content:
        return False
    if attachment.size:
        return media_type != ANY_IMAGE
    links = rules.image_links if attachment.is_image else rules.pdf_links
    return url.startswith(links) and (rules.format == "gemini" or not url.startswith(_GEMINI_FILES))
