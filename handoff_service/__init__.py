"""Carry a conversation from one model provider to another.

The names in `__all__` are the whole Python API of this package; its submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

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

# Importing any submodule runs this file, so each name is loaded only when it is first asked for.
if TYPE_CHECKING:
    from handoff_service.core.errors import HandoffError
    from handoff_service.library.context import FittedContext, fit
    from handoff_service.library.handoff import Handoff, hand_off
    from handoff_service.library.redaction import RedactionRules
    from handoff_service.models.overflow import ErrorVerdict, classify_error
else:
    _MODULES = {
        "ErrorVerdict": "models.overflow",
        "FittedContext": "library.context",
        "Handoff": "library.handoff",
        "HandoffError": "core.errors",
        "RedactionRules": "library.redaction",
        "classify_error": "models.overflow",
        "fit": "library.context",
        "hand_off": "library.handoff",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
