"""OpenTelemetry traces: the standard gRPC instrumentation, set up by the standard `OTEL_*` variables."""

import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from handoff_service.core.errors import HandoffError, Reason

Describe = Callable[[str, Any], None]
"""Adds to the current span, given a method's name and its response."""

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_PREPARES = ("PrepareHandoff", "PrepareContext")

logger = logging.getLogger(__name__)


def start_tracing() -> Describe | None:
    """Trace the gRPC servers that are made from here on, if the environment names an exporter or an endpoint."""
    exporter = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none")
    if exporter.strip().lower() == "none" or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    try:
        from opentelemetry import trace
        from opentelemetry.distro import OpenTelemetryConfigurator
        from opentelemetry.instrumentation.grpc import GrpcAioInstrumentorServer
    except ImportError:  # the variables may be meant for other programs, so this does not stop the server
        logger.warning("OTEL_ variables ask for traces, which need the 'otel' extra")
        return None
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):  # else `opentelemetry-instrument` has run
        os.environ["OTEL_TRACES_EXPORTER"] = exporter
        if "service.name" not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
            os.environ.setdefault("OTEL_SERVICE_NAME", "handoff")
        try:
            OpenTelemetryConfigurator().configure()  # type: ignore[no-untyped-call]
        except (RuntimeError, ValueError) as error:
            raise HandoffError(Reason.BAD_CONFIG, f"cannot set up traces from the OTEL_ variables: {error}") from None
    instrumentor: Any = GrpcAioInstrumentorServer()  # type: ignore[no-untyped-call]
    if not instrumentor.is_instrumented_by_opentelemetry:
        instrumentor.instrument()

    def describe(method: str, response: Any) -> None:
        if method in _PREPARES and (span := trace.get_current_span()).is_recording():
            span.set_attributes({**_numbers("handoff", response), **_numbers("handoff.budget", response.budget)})
            span.set_attribute("handoff.omitted.count", sum(part.item_count for part in response.omitted))

    return describe


def as_generator(handle: Callable[..., Awaitable[object]]) -> Callable[..., AsyncIterator[None]]:
    """Wraps a handler that writes its own stream of responses, since the instrumentation takes only generators."""

    async def generator(*arguments: Any) -> AsyncIterator[None]:
        await handle(*arguments)
        return
        yield

    return generator


def _numbers(prefix: str, message: Any) -> dict[str, int | float]:
    """A message's numbers and flags, and the length of each list. No string is read, so no text can get out."""
    numbers: dict[str, int | float] = {}
    for field in message.DESCRIPTOR.fields:
        if field.is_repeated:
            numbers[f"{prefix}.{field.name}.count"] = len(getattr(message, field.name))
        elif field.type in (field.TYPE_INT32, field.TYPE_DOUBLE, field.TYPE_BOOL):
            numbers[f"{prefix}.{field.name}"] = getattr(message, field.name)
    return numbers
