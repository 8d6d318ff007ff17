from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from handoff_service import classify_error
from tests.models.sdk_errors import CASES, caused


@pytest.mark.parametrize(
    ("message", "status", "switch"),
    [
        ("Overloaded", 529, True),
        ("Overloaded", None, True),
        ("Service Unavailable", 503, True),
        ("<html>cloudflare</html>", 522, True),
        ("Error code: 502", None, True),
        ("503 UNAVAILABLE.", None, True),
        ("Your credit balance is too low to access the Anthropic API.", 400, True),
        ("Insufficient Balance", None, True),
        ("You exceeded your current quota, please check your plan and billing details.", 429, True),
        ("prompt is too long: 9000 tokens > 8000 maximum", 503, False),
        ("Failed to parse tool call arguments as JSON: unexpected end of input", 500, False),
        ("Timed out while downloading the image.", 400, False),
        ("Invalid value: 'overloaded'.", 400, False),
        ("max_tokens: 500 is too small", None, False),
        ("invalid x-api-key", 401, False),
        ("model: not found", 404, False),
        ("", None, False),
    ],
)
def test_only_an_unavailable_provider_calls_for_a_switch(message, status, switch):
    assert classify_error(message, status).switch is switch


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("Please try again in 1m30.5s.", 90.5),
        ("Please try again in 250ms. Visit the docs.", 0.25),
        ("Please retry after 7 seconds.", 7),
        ("Try again in 2 hours and 5 minutes", 7500),
        ('{"retry_after": 12}', 12),
        ("Limit: 30 per minute. Try again later.", None),
        ("retry-after: Mon, 99 Foo 2001 00:00:00 GMT", None),
    ],
)
def test_the_stated_wait(message, seconds):
    assert classify_error(message, 429).retry_after_seconds == seconds
    assert classify_error("Bad field. Try again in 5s.", 400).retry_after_seconds is None


def test_a_wait_until_a_date():
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert classify_error(f"Retry-After: {date}", 503).retry_after_seconds == pytest.approx(3600, abs=300)


@pytest.mark.parametrize(("error", "switch", "wait"), CASES)
def test_the_exceptions_of_sdks(error, switch, wait):
    verdict = classify_error(error)
    assert (verdict.switch, verdict.retry_after_seconds, verdict.overflow) == (switch, wait, False)


def test_an_exception_that_is_its_own_cause():
    error = ValueError("Overloaded")
    assert classify_error(caused(error, error)).switch
