"""Carry a conversation from one model provider to another.

The names in `__all__` are the whole Python API of this package; its submodules are internal.
"""

from handoff_service.core.errors import HandoffError
from handoff_service.library.context import FittedContext, fit
from handoff_service.library.handoff import Handoff, hand_off
from handoff_service.library.redaction import RedactionRules
from handoff_service.models.overflow import ErrorVerdict, classify_error

__all__ = [
    "ErrorVerdict",
    "FittedContext",
    "Handoff",
    "HandoffError",
    "RedactionRules",
    "classify_error",
    "fit",
    "hand_off",
]
