"""The gRPC server, with reflection, health and metrics."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import grpc
from grpc_health.v1 import health_pb2_grpc
from grpc_health.v1.health import SERVICE_NAME as HEALTH_SERVICE
from grpc_reflection.v1alpha import reflection

from handoff_service.config.listen import listen_address, metrics_address
from handoff_service.models.tokens import count_tokens
from handoff_service.rpc.allocator import return_large_blocks
from handoff_service.rpc.drain import RunningCalls
from handoff_service.rpc.handlers import handlers
from handoff_service.rpc.health import Health
from handoff_service.rpc.metrics import Metrics, MetricsRecorder
from handoff_service.rpc.routes import SERVICES, load_use_cases
from handoff_service.rpc.sizes import largest_request
from handoff_service.rpc.sockets import bind
from handoff_service.rpc.tracing import start_tracing
from handoff_service.usecases.common.service import Service
from handoff_service.usecases.threads.housekeeping import keep_house

load_use_cases()  # so that no call waits for an import, and a wrong route stops the server from starting


@asynccontextmanager
async def serving(service: Service, to_parent: Callable[..., None] | None = None) -> AsyncIterator[str]:
    """Serve until the block ends, then let running calls finish. Yields the address, with the real port for a 0.

    A worker shares its port, and sends the events for the metrics `to_parent`.
    """
    settings = service.settings
    address = listen_address(settings.listen, settings)
    return_large_blocks()
    names = [described.full_name for described in SERVICES]
    health = Health(service.store.check, names, service.deadlines)
    async with AsyncExitStack() as stack:
        recorder = None
        if settings.metrics.listen and to_parent:
            recorder = MetricsRecorder(to_parent)
        elif settings.metrics.listen:
            metrics = Metrics(lambda: health.store_works)
            stack.enter_context(metrics.exposed(metrics_address(settings)))
            recorder = MetricsRecorder(metrics.record)
        describe = start_tracing()
        options = [
            ("grpc.so_reuseport", int(bool(to_parent))),  # on by default, when a second server would share the port
            ("grpc.max_receive_message_length", largest_request(settings.limits)),
        ]
        server, calls = grpc.aio.server(options=options), RunningCalls()
        server.add_generic_rpc_handlers([calls, *handlers(service, recorder, describe)])
        health_pb2_grpc.add_HealthServicer_to_server(health, server)
        reflection.enable_server_reflection([*names, HEALTH_SERVICE, reflection.SERVICE_NAME], server)
        await anyio.to_thread.run_sync(count_tokens, "load the vocabulary before the first call")
        await health.refresh()
        address = bind(server, address, settings.tls)
        await server.start()
        timers = [asyncio.create_task(health.poll()), asyncio.create_task(keep_house(service))]
        try:
            yield str(address)
        finally:
            for timer in timers:
                timer.cancel()
            await health.stop()
            await calls.drain(server, settings.shutdown_seconds)
            await asyncio.wait(timers)
