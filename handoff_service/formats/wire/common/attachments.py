"""Images and files, in any provider's shape, as attachments."""

from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import Attachment
from handoff_service.formats.parsing.values import Record, first, label, mapping, section
from handoff_service.formats.wire.common.rules import ANY_IMAGE, PDF, WEB
from handoff_service.models.media import data_url_type, decoded, type_by_extension

_IMAGE_BLOCKS = frozenset({"image", "image_url", "input_image", "computer_screenshot"})
_DOCUMENT_BLOCKS = frozenset({"document", "file", "input_file"})
_TYPED_BLOCKS = _IMAGE_BLOCKS | _DOCUMENT_BLOCKS | {"input_audio", "container_upload"}
_KEYED_BLOCKS = ("inlineData", "inline_data", "fileData", "file_data", "image", "document", "video", "audio")
_LINKS = (*WEB, "s3://", "gs://")


def attachment(block: Record) -> Attachment | None:
    """The attachment that `block` holds, or None if it is another kind of block.

    One whose content cannot be decoded, as when a log has it blanked out, keeps its name.
    """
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
    url = place if place.startswith(_LINKS) else ""
    media_type = label(first(facts, "media_type", "mimeType", "mime_type", "mime"))
    if isinstance(content, str) and content.startswith("data:"):
        media_type = media_type or data_url_type(content)
    if not media_type:
        media_type = type_by_extension(label(facts.get("format")) or name.rpartition(".")[2])
        if kind in _IMAGE_BLOCKS and not media_type.startswith("image/"):
            media_type = ANY_IMAGE
        elif url and (facts.get("type") == "url" or not media_type) and kind in _DOCUMENT_BLOCKS:
            media_type = PDF  # the one kind of document that Anthropic takes by link, and the usual one elsewhere
    if kind == "document" and isinstance(written := first(facts, "text", "content"), str):
        return Attachment(name, media_type or "text/plain", data=well_formed(written).encode())
    return Attachment(name, media_type, url=url, data=_content(content, is_text=facts.get("type") == "text"))


def _flattened(block: Record, kind: str) -> Record:
    """Providers nest the same few facts at different depths."""
    facts = {**block, **section(block.get(kind))}
    if facts.get("source") is not None:
        facts.update(mapping(facts["source"]))
    return {**facts, **section(facts.get("s3Location"))}


def _content(content: object, is_text: bool) -> bytes:
    if isinstance(content, str):
        return well_formed(content).encode() if is_text else decoded(content)
    return bytes(content) if isinstance(content, bytes | bytearray) else b""
