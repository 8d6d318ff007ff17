"""A real server to test against, and a client that speaks in dicts."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

from handoff_service.config import Settings
from handoff_service.core.errors import HandoffError
from handoff_service.rpc.backend import open_backend
from handoff_service.rpc.dispatch import METHODS
from handoff_service.rpc.server import serving
from handoff_service.usecases.common.service import open_service
from handoff_service.v1.threads_pb2 import ExportThreadRequest, ImportLogRequest

TARGET = {"model": "gpt-4o", "format": "openai-chat"}


def as_dict(message):
    return MessageToDict(message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)


class Api:
    """`await api.ThreadRead(thread_id="t")` calls that RPC over gRPC. `service` is the server's own."""

    def __init__(self, backend, address, service=None):
        self.backend, self.address, self.service = backend, address, service

    def __getattr__(self, name):
        method = METHODS[name]

        async def call(secret=None, **fields):
            request = ParseDict(fields, method.request_class())
            if method.server_streaming:
                return [as_dict(message) async for message in self.backend.stream(name, request)]
            return as_dict(await self.backend.call(name, request, secret))

        return call

    async def thread(self, *items, **fields):
        """The id of a new thread that holds `items`."""
        thread_id = (await self.CreateThread(**fields))["thread"]["thread_id"]
        await self.Append(thread_id=thread_id, items=list(items))
        return thread_id

    async def prepare(self, thread_id, target=(), **fields):
        handoff = await self.PrepareHandoff(thread_id=thread_id, target=TARGET | dict(target), **fields)
        return handoff | {"payload": json.loads(handoff["payload"]), "text": handoff["payload"]}

    async def import_log(self, content, **fields):
        """`content` is bytes, or a value to send as JSON."""
        data = content if isinstance(content, bytes) else json.dumps(content).encode()

        async def chunks():
            yield ImportLogRequest(**fields)
            for start in range(0, len(data), 1 << 20):
                yield ImportLogRequest(chunk=data[start : start + (1 << 20)])

        return as_dict([message async for message in self.backend.stream("ImportLog", chunks())][-1])

    async def export(self, thread_id, **fields):
        request = ExportThreadRequest(thread_id=thread_id, **fields)
        return b"".join([piece.chunk async for piece in self.backend.stream("ExportThread", request)])

    async def texts(self, thread_id):
        return [item["text"] for item in (await self.ThreadRead(thread_id=thread_id, limit=100))["items"]]


@asynccontextmanager
async def running(db, **settings):
    """A server in this process, on a free loopback port."""
    async with (
        open_service(Settings(db=str(db), listen="127.0.0.1:0", **settings), background=True) as service,
        serving(service) as address,
        open_backend(Settings(server=address)) as backend,
    ):
        yield Api(backend, address, service)


@contextmanager
def server_process(db, *arguments, env=(), program=(sys.executable, "-m", "handoff_service")):
    """`handoff serve` as a process of its own. Yields it, with `.address` set."""
    command = [*program, "serve", "--db", str(db), "--listen", "127.0.0.1:0"]
    log = tempfile.TemporaryFile()  # noqa: SIM115 - a pipe that nobody reads would fill and block the server
    process = subprocess.Popen([*command, *arguments], stderr=log, env=os.environ | dict(env))
    process.log = lambda: os.pread(log.fileno(), 1 << 26, 0).decode()
    try:
        deadline = time.monotonic() + 120
        while not (ready := re.search(r"listening on ([^\s\"]+)[\s\"]", process.log())):
            assert process.poll() is None and time.monotonic() < deadline, process.log()
            time.sleep(0.02)
        process.address = ready[1]
        yield process
    finally:
        process.terminate()
        process.wait()
        log.close()


def handoff_command(*arguments, check=True, **options):
    """Run the command as a user would."""
    command = [sys.executable, "-m", "handoff_service", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


@contextmanager
def fails(reason, match=None):
    with pytest.raises(HandoffError, match=match) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value.message


def user(text, **fields):
    return {"kind": "ITEM_KIND_USER_MESSAGE", "text": text, **fields}


def assistant(text, **fields):
    return {"kind": "ITEM_KIND_ASSISTANT_MESSAGE", "text": text, **fields}


def command(line, output="", **fields):
    return {"kind": "ITEM_KIND_COMMAND", "command": line, "output": output, **fields}
