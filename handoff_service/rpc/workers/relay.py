"""A Unix socket for several workers. Only one process can listen on it, so the parent relays its connections."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from handoff_service.config.listen import Address
from handoff_service.rpc.sockets import cannot_listen, private_files, refuse_if_served

_CHUNK_BYTES = 1 << 18


@asynccontextmanager
async def relayed_socket(address: Address, workers: int) -> AsyncIterator[tuple[Address, list[Address]]]:
    """Yields the address, and where each worker is to listen: `PATH.1` and so on. Connections outlast the block."""
    path = os.path.expanduser(address.path)
    connections = {f"{path}.{number}": 0 for number in range(1, workers + 1)}

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.CancelledError):  # which asyncio would log as a fault
            for worker in sorted(connections, key=connections.__getitem__):
                connections[worker] += 1
                try:
                    answers, requests = await asyncio.open_unix_connection(worker)
                    await asyncio.gather(_copy(reader, requests), _copy(answers, writer))
                    return
                except OSError:  # it is being replaced
                    continue
                finally:
                    connections[worker] -= 1

    refuse_if_served(address)
    try:
        with private_files():
            server = await asyncio.start_unix_server(relay, path)
    except OSError:
        raise cannot_listen(address) from None
    try:
        yield address, [Address(path=worker) for worker in connections]
    finally:
        server.close()
        Path(path).unlink(missing_ok=True)


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.read(_CHUNK_BYTES):
            sink.write(data)
            await sink.drain()
