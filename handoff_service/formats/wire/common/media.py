"""Which of a user's attachments a target can be sent."""

import base64

from handoff_service.core.text import one_line, well_formed
from handoff_service.core.thread.items import Attachment
from handoff_service.formats.wire.common.rules import PDF, Rules
from handoff_service.formats.wire.common.turns import Media

_ALIASES = {"image/jpg": "image/jpeg"}


def sendable(attachment: Attachment, rules: Rules) -> Media | None:
    header, _, encoded = attachment.url.partition(";base64,") if attachment.url.startswith("data:") else ("", "", "")
    media_type = (attachment.media_type or header.removeprefix("data:")).partition(";")[0].strip().lower()
    media_type = _ALIASES.get(media_type, media_type)
    if media_type not in rules.media_types:
        return None
    name = well_formed(attachment.name)
    if attachment.data or encoded:
        return Media(name, media_type, base64=base64.b64encode(attachment.data).decode() or well_formed(encoded))
    if attachment.url.startswith(rules.pdf_links if media_type == PDF else rules.image_links):
        return Media(name, media_type, url=well_formed(attachment.url))
    return None


def label(attachment: Attachment) -> str:
    name = attachment.name or ("" if attachment.url.startswith("data:") else attachment.url) or "unnamed"
    kind = f" ({one_line(attachment.media_type, 80)})" if attachment.media_type else ""
    return well_formed(one_line(name, 200) + kind)
