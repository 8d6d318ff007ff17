"""Servers that start in a moment, being forked from a process that has loaded the code and opened nothing."""

import asyncio
import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from handoff_service.config import Settings
from handoff_service.models.tokens import count_tokens
from handoff_service.rpc.server import serving
from handoff_service.store import claims
from handoff_service.usecases.common.service import open_service

count_tokens("the vocabulary is loaded once, before any fork")


@contextmanager
def doomed_server(db: str, dies_after_steps: int = 0) -> Iterator[str]:
    """Yields its address. It gets SIGKILL when the block ends, or after that many steps of a long write."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(db, sender, dies_after_steps), daemon=True)
    process.start()
    sender.close()
    try:
        yield receiver.recv()
    finally:
        process.kill()
        process.join()


def _die_after(steps: int) -> None:
    pause, left = claims.Claims.pause, iter(range(steps))

    async def dying(self: claims.Claims, *, deleting: bool = False) -> None:
        if next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        await pause(self, deleting=deleting)

    claims.STEP_SECONDS, claims.CLAIM_SECONDS = 0, 0.2
    claims.Claims.pause = dying  # type: ignore[method-assign]


def _run(db: str, parent: Connection, dies_after_steps: int) -> None:
    if dies_after_steps:
        _die_after(dies_after_steps)

    async def serve() -> None:
        settings = Settings(db=db, listen="127.0.0.1:0")
        async with open_service(settings, background=True) as service, serving(service) as address:
            parent.send(address)
            await asyncio.Event().wait()

    asyncio.run(serve())
