"""How many attachments, and how large, a target takes in one request."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

from handoff_service.core.thread.items import Attachment

MB = 1_000_000
_TEXT_STEPS = 32


@dataclass(frozen=True, slots=True)
class MediaLimits:
    """A provider's limits on the attachments of one request. Zero is no limit.

    `request_bytes` bounds the whole body, with attachments in base64, and the other sizes are of one file as it is.
    Past `many_images` images, each side of every image is held to `many_image_pixels`.
    """

    request_bytes: int = 0
    images: int = 0
    image_bytes: int = 0
    image_pixels: int = 0
    many_images: int = 0
    many_image_pixels: int = 0
    documents: int = 0
    document_bytes: int = 0
    pages: int = 0

    def within(self, other: "MediaLimits") -> "MediaLimits":
        """The tighter of each pair of limits."""
        return MediaLimits(*(min(a or b, b or a) for a, b in zip(astuple(self), astuple(other), strict=True)))

    def takes(self, attachment: Attachment) -> bool:
        """Whether it could be sent if it were the only one."""
        if attachment.is_image:
            fits = _within(attachment.size, self.image_bytes) and _within(_side(attachment), self.image_pixels)
        else:
            fits = attachment.is_text or _within(attachment.size, self.document_bytes)
        return fits and self.hold(self.load(attachment))

    def load(self, attachment: Attachment) -> "MediaLoad":
        if attachment.is_text:
            return MediaLoad(attachment.size)
        size = (attachment.size + 2) // 3 * 4
        if attachment.is_image:
            return MediaLoad(size, images=1, large_images=not _within(_side(attachment), self.many_image_pixels))
        return MediaLoad(size, documents=1, pages=attachment.pages)

    def hold(self, load: "MediaLoad", share: float = 1.0) -> bool:
        """Whether `load` is within that share of each limit."""
        images = self.many_images if load.large_images else self.images
        used = (load.bytes, load.images, load.images, load.documents, load.pages)
        limits = (self.request_bytes, self.images, images, self.documents, self.pages)
        return all(_within(amount, limit * share) for amount, limit in zip(used, limits, strict=True))


NO_LIMITS = MediaLimits()


class MediaLoad(NamedTuple):
    """The totals of some attachments, such as their bytes and pages, to compare with `MediaLimits`."""

    bytes: int = 0
    images: int = 0
    large_images: int = 0
    documents: int = 0
    pages: int = 0

    def plus(self, other: "MediaLoad", times: int = 1) -> "MediaLoad":
        return MediaLoad(*(ours + times * theirs for ours, theirs in zip(self, other, strict=True)))


@dataclass(frozen=True, slots=True)
class MediaSupport:
    """What one target can be sent of attachments.

    `reads` says whether its model and format take an attachment's type or link. Without `replay`, only those of a new
    user turn are sent. `most_bytes`, if set, bounds their bytes in all, since the provider refused a request of more.
    """

    reads: Callable[[Attachment], bool]
    limits: MediaLimits = NO_LIMITS
    replay: bool = True
    most_bytes: int = 0

    def beside(self, text_bytes: int) -> MediaLimits:
        """The limits, with the bytes that are left beside a request's text. That is rounded up, to change seldom."""
        limits = self.limits
        if step := limits.request_bytes // _TEXT_STEPS:
            limits = replace(limits, request_bytes=max(1, limits.request_bytes - (text_bytes // step + 1) * step))
        return limits.within(MediaLimits(self.most_bytes))


def _side(image: Attachment) -> int:
    return max(image.width, image.height)


def _within(amount: int, limit: float) -> bool:
    return not limit or amount <= limit
