import io
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from handoff_service.core.budget.attachments import attachment_tokens
from handoff_service.core.thread.items import Attachment
from handoff_service.models.catalog import resolve_model
from handoff_service.models.media import measured


def saved(kind, **options):
    file = io.BytesIO()
    Image.new("RGB", (120, 45)).save(file, kind, **options)
    return file.getvalue()


def packed_pdf(objects):
    return b"%PDF-1.5\n1 0 obj\n<</Type/ObjStm/Filter/FlateDecode>>\nstream\n" + objects + b"\nendstream\nendobj\n%%EOF"


@pytest.mark.parametrize(
    ("model", "width", "height", "tokens"),
    [
        ("gpt-4o", 1024, 1024, 765),
        ("gpt-4o", 2048, 4096, 1105),
        ("gpt-4o", 100, 100, 255),
        ("gpt-5", 1024, 1024, 630),
        ("o3", 1024, 1024, 675),
        ("gpt-4.1-mini", 1024, 1024, 1659),
        ("gpt-4.1-nano", 4000, 4000, 3779),
        ("o4-mini", 1024, 1024, 1762),
        ("gpt-5.5", 6000, 6000, 12_000),
        ("gpt-5.6", 6400, 6400, 48_000),
        ("claude-sonnet-4-5", 1000, 1000, 1296),
        ("claude-sonnet-4-5", 4000, 3000, 1568),
        ("claude-sonnet-4-5", 3136, 280, 280),
        ("claude-opus-4-7", 1920, 1080, 2691),
        ("claude-opus-4-7", 4000, 3000, 4784),
        ("gemini-2.5-pro", 4000, 3000, 2048),
        ("gemini-3-pro-preview", 4000, 3000, 1120),
        ("some-local-model", 10, 10, 8192),
        ("gpt-4o", 0, 1024, 8192),
        ("gpt-4o", -5, -5, 8192),
    ],
)
def test_an_image_is_priced_by_its_providers_formula(model, width, height, tokens):
    image = Attachment(media_type="image/png", width=width, height=height)
    assert attachment_tokens(image, resolve_model(model).media) == tokens


@pytest.mark.parametrize(
    ("model", "pages", "tokens"),
    [("claude-sonnet-4-5", 3, 13_704), ("gemini-3-pro", 2, 4_120), ("gpt-4o", 1, 2_605), ("gpt-4o", 0, 4_096)],
)
def test_a_pdf_is_priced_by_the_page(model, pages, tokens):
    assert (
        attachment_tokens(Attachment(media_type="application/pdf", pages=pages), resolve_model(model).media) == tokens
    )


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp", "bmp", "tiff"])
def test_an_images_bytes_outrank_what_was_claimed(kind):
    found = measured(Attachment("shot.pdf", "image/png", 1, 1, data=saved(kind)))
    assert (found.media_type, found.width, found.height) == (f"image/{kind}", 120, 45)


def test_pdf_pages_are_counted():
    data = saved("pdf", save_all=True, append_images=[Image.new("RGB", (9, 9))] * 2)
    assert measured(Attachment(data=data)) == Attachment(media_type="application/pdf", pages=3, data=data)


def test_pdf_pages_are_counted_in_compressed_objects_and_not_confused_with_bookmarks():
    objects = b"<</Type/Pages/Count 2>><</Type/Page>><</Type /Page>><</Type/Outlines/Count 40>>"
    assert measured(Attachment(data=packed_pdf(zlib.compress(objects)))).pages == 2


@pytest.mark.parametrize("objects", [b"encrypted", zlib.compress(bytes(40 * 2**20), 1)], ids=["encrypted", "huge"])
def test_pages_are_unknown_when_some_objects_cannot_be_read(objects):
    assert measured(Attachment(data=packed_pdf(objects) + b"<</Type/Pages/Count 1>><</Type/Page>>")).pages == 0


@pytest.mark.parametrize(
    ("attachment", "media_type"),
    [
        (Attachment(url="https://example.com/cat.JPG?size=2.5"), "image/jpeg"),
        (Attachment("notes.txt", data=b"BM is short for benchmark"), "text/plain"),
        (Attachment("notes.txt", "text/x-notes"), "text/x-notes"),
        (Attachment(), ""),
    ],
)
def test_without_a_signature_the_claim_or_the_name_gives_the_type(attachment, media_type):
    assert measured(attachment).media_type == media_type


@given(
    st.sampled_from([saved(kind) for kind in ("png", "jpeg", "webp", "tiff", "pdf")]), st.integers(0, 60), st.binary()
)
def test_junk_never_raises(sample, length, junk):
    found = measured(Attachment(data=sample[:length] + junk))
    assert found.data == sample[:length] + junk
    assert attachment_tokens(found, resolve_model("gpt-4o").media) > 0


def test_an_image_whose_bytes_give_no_size_costs_the_most_that_its_provider_charges():
    unreadable = Attachment(media_type="image/png", data=b"\x89PNG\r\n\x1a\n")
    assert attachment_tokens(unreadable, resolve_model("gpt-4o").media) == 85 + 8 * 170
    assert attachment_tokens(unreadable, None) == 8_192
