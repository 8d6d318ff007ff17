"""What the adapters share: the key, the reply and the failures."""

import logging
import os
from enum import StrEnum
from typing import NamedTuple

from handoff_service.core.endpoint import Endpoint
from handoff_service.core.errors import HandoffError, Reason

_NO_KEY = "none"
"""An SDK that is given no key looks for one in the environment."""

_ADVICE = {
    400: "check its model and context_window",
    401: "check the key that its api_key_env names",
    403: "check the key that its api_key_env names",
    404: "check its model and base_url",
    413: "lower its context_window",
    429: "it is rate limited, so retry later",
}


class Ending(StrEnum):
    """Why a model's reply ended."""

    FINISHED = "finished"
    LENGTH = "length"
    DECLINED = "declined"
    BROKEN_OFF = "broken_off"


class Reply(NamedTuple):
    """A model's reply, and why it ended."""

    text: str
    ending: Ending


NOT_A_STREAM = (ValueError, TypeError, AttributeError, RecursionError)
"""What reading raises on events of the wrong shape, which the SDKs pass on unchecked."""


def text_in(content: object) -> str:
    """A delta's text. Some servers send a list of parts, of which those that are not text are reasoning."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise TypeError("a delta holds no text")
    parts = (part if isinstance(part, dict) else {"text": part} for part in content)
    return "".join(text_in(part.get("text")) for part in parts if part.get("type", "text") == "text")


def quieten(sdk: str) -> None:
    """Below warnings, these loggers name the endpoint and can hold the request."""
    for name in (sdk, "httpx2", "httpcore2"):
        logging.getLogger(name).setLevel(logging.WARNING)


def api_key(endpoint: Endpoint) -> str:
    """The provider's usual variable is read only for the provider's own service."""
    name = endpoint.api_key_env or ("" if endpoint.base_url else f"{endpoint.api.upper()}_API_KEY")
    key = os.environ.get(name, "").strip() if name else _NO_KEY
    if not (key and key.isascii() and key.isprintable()):
        raise HandoffError(Reason.BAD_CONFIG, f"set {name} to the key for {endpoint.model}, where the service runs")
    return key


def failure(endpoint: Endpoint, fault: str, problem: str) -> HandoffError:
    return HandoffError(
        Reason.SUMMARISER_FAILED, f"the model {endpoint.model} {problem}", model=endpoint.model, fault=fault
    )


def refused(endpoint: Endpoint, status: int) -> HandoffError:
    """The provider's own words are left out, since they can repeat the key or the prompt."""
    advice = _ADVICE.get(status, "check its server, then retry")
    return failure(endpoint, f"http_{status}", f"answered with HTTP {status}: {advice}")


def unreachable(endpoint: Endpoint) -> HandoffError:
    return failure(endpoint, "unreachable", "cannot be reached: check its base_url and its server")
