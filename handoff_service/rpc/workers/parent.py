"""The parent of several workers. It holds the address, serves the metrics, and replaces a worker that ends."""

import asyncio
import logging
import os
import pickle
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from handoff_service.config import Settings
from handoff_service.config.listen import Address, listen_address, metrics_address
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.rpc.health import works_everywhere
from handoff_service.rpc.metrics import Metrics
from handoff_service.rpc.workers.link import Assignment, Reports
from handoff_service.rpc.workers.port import shared_port
from handoff_service.rpc.workers.relay import relayed_socket
from handoff_service.usecases.common.deadlines import Deadlines
from handoff_service.usecases.common.service import open_service

_CLOSING_SECONDS = 30
"""How long a worker has to close its store, after the time for its calls."""

_RETRY_SECONDS = 1

logger = logging.getLogger(__name__)


@asynccontextmanager
async def supervising(settings: Settings, worker_module: str) -> AsyncIterator[str]:
    """As `serving`, with `settings.workers` processes that each run `worker_module`."""
    async with open_service(settings):  # so that one process creates or migrates the database
        pass
    address = listen_address(settings.listen, settings)
    async with AsyncExitStack() as stack:
        table = stack.enter_context(tempfile.TemporaryFile(prefix="handoff-")).fileno()  # noqa: SIM115
        workers = _Workers(settings, worker_module, table)
        reports, loop = stack.enter_context(closing(workers.reports)), asyncio.get_running_loop()
        loop.add_reader(reports.reader, reports.catch_up)
        stack.callback(loop.remove_reader, reports.reader)
        if settings.metrics.listen:
            workers.metrics = Metrics(partial(works_everywhere, Deadlines(table)), workers.pids, reports.catch_up)
            stack.enter_context(workers.metrics.exposed(metrics_address(settings)))
        stack.push_async_callback(workers.stop)  # after the address is given up, so that nobody connects meanwhile
        share = relayed_socket if address.path else shared_port
        address, places = await stack.enter_async_context(share(address, settings.workers))
        await workers.start(places)
        yield str(address)


class _Workers:
    """The worker processes, each kept running by a task of its own."""

    def __init__(self, settings: Settings, module: str, deadlines: int) -> None:
        self.reports = Reports(self._receive)
        self.metrics: Metrics | None = None
        self._assignment = Assignment(settings, deadlines, self.reports.writer)
        self._module = module
        self._loop = asyncio.get_running_loop()
        self._running: dict[int, Process] = {}
        self._tasks: list[asyncio.Task[None]] = []

    def pids(self) -> list[int]:
        return list(self._running)

    async def start(self, places: list[Address]) -> None:
        """Returns once all are listening. If one cannot start, its error is the server's."""
        started = await asyncio.gather(*map(self._launch, places), return_exceptions=True)
        for place, worker in zip(places, started, strict=True):
            if isinstance(worker, BaseException):
                raise worker
            self._tasks.append(asyncio.create_task(self._keep_running(worker, place)))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*map(self._end, list(self._running.values())))

    async def _launch(self, place: Address) -> Process:
        """The worker's standard input stays open, and the worker ends when that closes: with this process."""
        ours = self._assignment
        answers, answer = os.pipe()
        with open(answers, "rb", buffering=0) as answered:
            with open(answer, "wb"):
                worker = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", self._module, str(answer)),
                    stdin=PIPE,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    pass_fds=(ours.deadlines, ours.reports, answer),
                    process_group=0,  # a Ctrl-C is for the parent to pass on
                )
            self._running[worker.pid] = worker
            assert worker.stdin is not None
            worker.stdin.write(pickle.dumps(replace(ours, settings=replace(ours.settings, listen=str(place)))))
            reader = asyncio.StreamReader()
            pipe, _ = await self._loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), answered)
            with closing(pipe):
                reason, _, message = (await reader.read()).decode().partition(" ")
        if reason == "OK":
            return worker
        status = await self._reap(worker)
        raise HandoffError(
            Reason(reason or Reason.INTERNAL), message or f"a worker ended at once, with status {status}"
        )

    async def _keep_running(self, worker: Process, place: Address) -> None:
        while True:
            logger.warning(
                "replacing a worker that ended", extra={"status": await self._reap(worker), "pid": worker.pid}
            )
            while worker.returncode is not None:
                try:
                    worker = await self._launch(place)
                except (HandoffError, OSError) as error:
                    logger.error("a worker cannot start", extra={"reason": getattr(error, "reason", Reason.INTERNAL)})
                    await asyncio.sleep(_RETRY_SECONDS)
            logger.info("replaced a worker", extra={"pid": worker.pid})

    async def _end(self, worker: Process) -> None:
        with suppress(ProcessLookupError):
            worker.terminate()
            with suppress(TimeoutError):
                await asyncio.wait_for(worker.wait(), self._assignment.settings.shutdown_seconds + _CLOSING_SECONDS)
            worker.kill()
        await self._reap(worker)

    async def _reap(self, worker: Process) -> int:
        status = await worker.wait()
        self._running.pop(worker.pid, None)
        return status

    def _receive(self, *event: Any) -> None:
        if self.metrics:
            self.metrics.record(*event)
