"""An RPC's binding to its use case, with the access that it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args, get_type_hints

from handoff_service.usecases.common.service import Scope


@dataclass(frozen=True)
class Route:
    """`use_case(service, caller, request)` takes and returns dataclasses, or iterators of them for a stream.

    Only a route that is `open_to_tokens` serves a thread's read token, and only for that thread.
    """

    use_case: Callable[..., Any]
    scope: Scope
    open_to_tokens: bool = False

    @cached_property
    def request_type(self) -> Any:
        hint = [hint for name, hint in get_type_hints(self.use_case).items() if name != "return"][-1]
        return get_args(hint)[0] if get_args(hint) else hint
