"""How full each provider says the window was: the request with its cache, and that plus the reply."""

from handoff_service.formats.parsing.values import Record, section, total

Occupancy = tuple[int, int]


def _occupancy(usage: Record, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Occupancy:
    return total(usage, *inputs), total(usage, *inputs, *outputs)


def openai_chat(usage: Record) -> Occupancy:
    return _occupancy(usage, ("prompt_tokens",), ("completion_tokens",))


def openai_responses(usage: Record) -> Occupancy:
    return _occupancy(usage, ("input_tokens",), ("output_tokens",))


def anthropic(usage: Record) -> Occupancy:
    """Where one call made several requests, the last one that wrote the message is what the window holds."""
    if isinstance(iterations := usage.get("iterations"), list):
        usage = next((step for step in map(section, reversed(iterations)) if step.get("type") == "message"), usage)
    inputs = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return _occupancy(usage, inputs, ("output_tokens",))


def gemini(usage: Record) -> Occupancy:
    usage = {str(key).replace("_", "").lower(): count for key, count in usage.items()}
    outputs = ("candidatestokencount", "thoughtstokencount", "tooluseprompttokencount")
    request, used = _occupancy(usage, ("prompttokencount",), outputs)
    return request, total(usage, "totaltokencount") or used


def bedrock(usage: Record) -> Occupancy:
    return _occupancy(usage, ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"), ("outputTokens",))
