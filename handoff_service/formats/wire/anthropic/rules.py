"""What Anthropic's Messages API demands of a request."""

from handoff_service.formats.wire.common.rules import Rules

RULES = Rules("anthropic", state_opens_turn=True)
