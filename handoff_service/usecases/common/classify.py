"""Classifying a provider's error."""

from dataclasses import dataclass

from handoff_service.models.overflow import ErrorVerdict, classify_error
from handoff_service.usecases.common.service import Caller, Service


@dataclass(frozen=True, slots=True)
class ProviderError:
    """The request of `ClassifyError`."""

    message: str = ""
    status: int | None = None


async def classify(service: Service, caller: Caller, request: ProviderError) -> ErrorVerdict:
    return classify_error(request.message, request.status)
