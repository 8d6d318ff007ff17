"""Read an attachment's type, size and pages from its bytes, so that it can be priced."""

import base64
import io
import mimetypes
import re
import zlib
from dataclasses import replace
from hashlib import sha256
from urllib.parse import unquote_to_bytes

import imagesize

from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import Attachment, Item

_PDF = "application/pdf"
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "image/tiff": re.compile(rb"II\*\x00|MM\x00\*"),
    "image/bmp": re.compile(rb"BM....\x00\x00\x00\x00", re.DOTALL),
    "image/heic": re.compile(rb"....ftyphei[cx]", re.DOTALL),
    "image/avif": re.compile(rb"....ftypavif", re.DOTALL),
    _PDF: re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1024}%PDF-"),
}
# Python's own table and not the system's, so that every machine gives the same answer.
_TYPES_BY_EXTENSION = mimetypes.MimeTypes().types_map[True] | {
    ".md": "text/markdown",
    ".webp": "image/webp",
    ".wav": "audio/wav",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}

_PAGE = re.compile(rb"/Type\s{0,32}/Page\b")
_PAGE_COUNT = re.compile(rb"/Count\s{1,32}(\d{1,7})\b(?!\s{1,32}\d{1,5}\s{1,32}R)")
_OBJECT_STREAM = re.compile(rb"/Type\s{0,32}/ObjStm\b")
_STREAM_START = re.compile(rb"stream\r?\n")
_MOST_UNPACKED_BYTES = 32 * 1024 * 1024


def measured(attachment: Attachment) -> Attachment:
    """`attachment` with what its `data` shows, which outranks what was claimed. The rest is left as it is."""
    if attachment.url.startswith("data:"):
        claimed = attachment.media_type or data_url_type(attachment.url)
        attachment = replace(attachment, media_type=claimed, url="", data=attachment.data or decoded(attachment.url))
    data = attachment.data
    media_type = next((name for name, signature in _SIGNATURES.items() if signature.match(data)), None)
    if media_type is None:
        return attachment if attachment.media_type else replace(attachment, media_type=_type_by_name(attachment))
    if media_type == _PDF:
        return replace(attachment, media_type=_PDF, pages=_pdf_pages(data) or attachment.pages)
    width, height = _image_size(data) or (attachment.width, attachment.height)
    return replace(attachment, media_type=media_type, width=width, height=height)


def with_hashes(item: Item) -> Item:
    """`item` with each attachment that holds its bytes measured, and given their hash and size."""
    return replace(item, attachments=tuple(map(_hashed, item.attachments))) if item.attachments else item


def decoded(content: str) -> bytes:
    """The bytes of a data URL or of base64, in either alphabet and with or without padding. Empty if it is neither."""
    if content.startswith("data:"):
        header, _, content = content.partition(",")
        if not header.endswith(";base64"):
            return unquote_to_bytes(well_formed(content))
    digits = "".join(content.split()).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), altchars=b"-_", validate=True)
    except ValueError:
        return b""


def data_url_type(url: str) -> str:
    return well_formed(url[5:100].partition(",")[0].partition(";")[0])


def type_by_extension(extension: str) -> str:
    """The media type of a file's extension, given without its dot. Empty if it is not known."""
    return _TYPES_BY_EXTENSION.get(f".{extension.lower()}", "")


def _hashed(attachment: Attachment) -> Attachment:
    if attachment.data or attachment.url.startswith("data:"):
        attachment = measured(attachment)
    data = attachment.data
    return replace(attachment, content_hash=sha256(data).hexdigest(), size_bytes=len(data)) if data else attachment


def _type_by_name(attachment: Attachment) -> str:
    name = attachment.name or attachment.url.partition("?")[0]
    return type_by_extension(name.rpartition(".")[2]) if "." in name else ""


def _image_size(data: bytes) -> tuple[int, int] | None:
    width, height = imagesize.get(io.BytesIO(data))
    return (width, height) if 0 < width < 2**31 and 0 < height < 2**31 else None


def _pdf_pages(data: bytes) -> int:
    """The largest `/Count` that the file has page objects for, or zero.

    That is the page tree's count. A file saved in increments keeps its old objects, so it can only come out higher.
    """
    streams = _object_streams(data)
    if streams is None:
        return 0
    parts = (data, *streams)
    page_objects = sum(1 for part in parts for _ in _PAGE.finditer(part))
    counts = (int(count[1]) for part in parts for count in _PAGE_COUNT.finditer(part))
    return max((count for count in counts if count <= page_objects), default=0)


def _object_streams(data: bytes) -> list[bytes] | None:
    """The compressed groups of objects, unpacked. None if one is encrypted, broken or too large."""
    streams = []
    room, position = _MOST_UNPACKED_BYTES, 0
    while header := _OBJECT_STREAM.search(data, position):
        start = _STREAM_START.search(data, header.end())
        if start is None or (position := data.find(b"endstream", start.end())) < 0:
            return None
        unpacker = zlib.decompressobj()
        try:
            streams.append(unpacker.decompress(data[start.end() : position], room + 1))
        except zlib.error:
            return None
        room -= len(streams[-1])
        if room < 0 or not unpacker.eof:
            return None
    return streams
