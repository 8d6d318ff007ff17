"""`handoff serve`"""

import argparse
import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from handoff_service.cli.options import Commands, command
from handoff_service.config import Settings
from handoff_service.config.listen import listen_address, parse_address
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.serialise import RecordError
from handoff_service.usecases.common.service import open_service

_WORKER = "handoff_service.cli.worker"
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ECHO_SECONDS = 1
"""A wrapper may pass on a signal that its whole process group got too. That is not a second one."""

logger = logging.getLogger(__name__)


def configure(commands: Commands) -> None:
    parser = command(
        commands, "serve", run, "run the gRPC server", "handoff serve --listen 127.0.0.1:7420", remote=False, json=False
    )
    parser.add_argument("--listen", metavar="HOST:PORT", help=f"or unix:PATH (default: {Settings().listen})")
    parser.add_argument("--workers", type=int, metavar="N", help="processes that share the address (default: 1)")
    parser.add_argument("--require-keys", action="store_true", help="refuse calls that have no API key")
    parser.add_argument("--insecure", action="store_true", help="listen beyond this machine without keys or TLS")
    parser.add_argument("--metrics", metavar="HOST:PORT", help="serve Prometheus metrics there")
    parser.add_argument("--redact", action="store_true", help="hide secrets from every model, whatever callers ask")


async def run(arguments: argparse.Namespace, settings: Settings) -> None:
    try:
        settings = replace(
            settings,
            listen=arguments.listen or settings.listen,
            workers=settings.workers if arguments.workers is None else arguments.workers,
            require_keys=arguments.require_keys or settings.require_keys,
            insecure=arguments.insecure or settings.insecure,
            metrics=replace(settings.metrics, listen=arguments.metrics or settings.metrics.listen),
            redaction=replace(settings.redaction, always=arguments.redact or settings.redaction.always),
        )
    except RecordError as error:
        raise HandoffError(Reason.BAD_CONFIG, str(error)) from None
    listen_address(settings.listen, settings)  # refuse before a database is made
    async with _serving(settings) as address:
        gc.freeze()  # a full collection stops every call, so keep the loaded code out of it
        stop = _stop_on_signal()
        guards = {"keys": settings.require_keys, "tls": settings.tls.serves}
        logger.info(f"listening on {address}", extra={"address": address, "workers": settings.workers, **guards})
        if not (parse_address(address).local or all(guards.values())):
            logger.warning("other machines can connect without a key or without TLS", extra=guards)
        await stop.wait()
        logger.info("stopping", extra={"shutdown_seconds": settings.shutdown_seconds})
    logger.info("stopped")


@asynccontextmanager
async def _serving(settings: Settings) -> AsyncIterator[str]:
    """The server is imported here, so that other commands start without gRPC."""
    from handoff_service.rpc.server import serving
    from handoff_service.rpc.workers.parent import supervising

    if settings.workers > 1:
        async with supervising(settings, _WORKER) as address:
            yield address
    else:
        async with open_service(settings, background=True) as service, serving(service) as address:
            yield address


def _stop_on_signal() -> asyncio.Event:
    """The first signal sets the event. A later one ends the process at once, which loses no acknowledged write."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def let_signals_kill() -> None:
        for number in _SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    def on_signal() -> None:
        stop.set()
        loop.call_later(_ECHO_SECONDS, let_signals_kill)

    for number in _SIGNALS:
        loop.add_signal_handler(number, on_signal)
    return stop
