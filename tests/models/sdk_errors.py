"""Exceptions as the real SDKs and frameworks raise them, each with whether to switch and the stated wait."""

import anthropic
import httpx
import openai
from botocore.exceptions import ClientError, EndpointConnectionError
from google.genai import errors as genai
from pydantic_ai.exceptions import FallbackExceptionGroup, ModelHTTPError

REQUEST = httpx.Request("POST", "https://example.com")


def response(status, **headers):
    return httpx.Response(status, request=REQUEST, headers={k.replace("_", "-"): v for k, v in headers.items()})


def caused(outer, inner, link="__cause__"):
    setattr(outer, link, inner)
    return outer


def bedrock(code, status, **headers):
    metadata = {"HTTPStatusCode": status, "HTTPHeaders": headers}
    return ClientError({"Error": {"Code": code, "Message": "No."}, "ResponseMetadata": metadata}, "Converse")


def limited():
    return openai.RateLimitError("No.", response=response(429, retry_after="20"), body=None)


def malformed():
    return openai.BadRequestError("Unknown parameter: 'x'.", response=response(400), body=None)


RETRY_INFO = {"error": {"status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "34s"}]}}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error"}}

CASES = [
    (limited(), True, 20),
    (
        openai.RateLimitError("No.", response=response(429, retry_after="2", retry_after_ms="1500"), body=None),
        True,
        1.5,
    ),
    (openai.APIConnectionError(request=REQUEST), True, None),
    (openai.APITimeoutError(REQUEST), True, None),
    (malformed(), False, None),
    (openai.AuthenticationError("Incorrect API key.", response=response(401), body=None), False, None),
    (anthropic.APIStatusError("No.", response=response(529), body=None), True, None),
    (anthropic.APIStatusError("In mid-stream.", response=response(200), body=OVERLOADED), True, None),
    (genai.ClientError(429, RETRY_INFO), True, 34),
    (genai.ServerError(500, {}), True, None),
    (genai.ClientError(404, {}), False, None),
    (bedrock("ThrottlingException", 400), True, None),
    (bedrock("Other", 503, **{"retry-after": "3"}), True, 3),
    (bedrock("ValidationException", 400), False, None),
    (EndpointConnectionError(endpoint_url="https://example.com"), True, None),
    (caused(ModelHTTPError(429, "m"), limited()), True, 20),
    (FallbackExceptionGroup("All failed", [malformed(), ModelHTTPError(502, "m")]), True, None),
    (FallbackExceptionGroup("All failed", [limited(), malformed()]), False, None),
    (caused(RuntimeError("The step failed."), caused(ValueError(), limited())), True, 20),
    (caused(RuntimeError("The step failed."), limited(), "__context__"), True, 20),
    (caused(malformed(), limited(), "__context__"), False, None),
    (ValueError("timeout must be positive"), False, None),
]
