"""Images and files, in any provider's shape, as attachments."""

import base64
from urllib.parse import unquote_to_bytes

from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import Attachment
from handoff_service.formats.parsing.values import Malformed, Record, first, label, mapping, section

_TYPES = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "jpeg": "image/jpeg",
    "gif": "image/gif",
    "webp": "image/webp",
    "pdf": "application/pdf",
    "txt": "text/plain",
    "md": "text/markdown",
    "csv": "text/csv",
    "html": "text/html",
    "wav": "audio/wav",
    "mp3": "audio/mpeg",
    "mp4": "video/mp4",
}
_IMAGE_BLOCKS = frozenset({"image", "image_url", "input_image", "computer_screenshot"})
_TYPED_BLOCKS = _IMAGE_BLOCKS | {"document", "file", "input_file", "input_audio", "container_upload"}
_KEYED_BLOCKS = ("inlineData", "inline_data", "fileData", "file_data", "image", "document", "video", "audio")


def attachment(block: Record, keep_data: bool = False) -> Attachment | None:
    """The attachment that `block` holds, or None if it is another kind of block."""
    kind = label(block.get("type"))
    if not kind:
        kind = next((key for key in _KEYED_BLOCKS if isinstance(block.get(key), dict)), "")
        if not kind:
            return None
    elif kind not in _TYPED_BLOCKS:
        return None
    facts = _flattened(block, kind)
    place = label(first(facts, "url", "image_url", "file_url", "fileUri", "file_uri", "uri", "file_id"))
    content = first(facts, "data", "bytes", "file_data")
    if place.startswith("data:"):
        place, content = "", place
    name = label(first(facts, "filename", "name", "title", "displayName", "display_name"))
    name = name or place.partition("?")[0].rpartition("/")[2]
    media_type = label(first(facts, "media_type", "mimeType", "mime_type", "mime"))
    if isinstance(content, str) and content.startswith("data:"):
        media_type = media_type or label(content[5:100].partition(",")[0].partition(";")[0])
    extension = label(facts.get("format")) or name.rpartition(".")[2]
    media_type = media_type or _TYPES.get(extension.lower(), "image/*" if kind in _IMAGE_BLOCKS else "")
    url = place if place.startswith(("http://", "https://")) else ""
    data = _decoded(content, is_text=facts.get("type") == "text") if keep_data else b""
    return Attachment(name, media_type, url=url, data=data)


def _flattened(block: Record, kind: str) -> Record:
    """Providers nest the same few facts at different depths."""
    facts = {**block, **section(block.get(kind))}
    if facts.get("source") is not None:
        facts.update(mapping(facts["source"]))
    return {**facts, **section(facts.get("s3Location"))}


def _decoded(content: object, is_text: bool) -> bytes:
    if content is None or isinstance(content, bytes | bytearray):
        return bytes(content or b"")
    if not isinstance(content, str):
        raise Malformed
    if is_text:
        return well_formed(content).encode()
    if content.startswith("data:"):
        header, _, content = content.partition(",")
        if not header.endswith(";base64"):
            return unquote_to_bytes(well_formed(content))
    digits = "".join(content.split()).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), altchars=b"-_", validate=True)
    except ValueError as error:
        raise Malformed from error
