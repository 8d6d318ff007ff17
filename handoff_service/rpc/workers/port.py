"""A TCP port that one server's workers share, and no other server can.

Linux spreads connections over all the sockets that listen with `SO_REUSEPORT`, whichever program they belong to. So the
parent first takes the port without that option, and then keeps a socket that refuses others who do the same.
"""

import errno
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from handoff_service.config.listen import Address
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.rpc.sockets import cannot_listen

_NO_SUCH_ADDRESS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


@asynccontextmanager
async def shared_port(address: Address, workers: int) -> AsyncIterator[tuple[Address, list[Address]]]:
    """Yields the address, with the real port for a 0, and where each worker is to listen."""
    if sys.platform != "linux":
        message = "only Linux spreads a port's connections over workers: run one worker, or listen on unix:PATH"
        raise HandoffError(Reason.BAD_CONFIG, message)
    with ExitStack() as stack:
        held = False
        try:
            for family, *_, place in set(socket.getaddrinfo(address.host, 0, type=socket.SOCK_STREAM)):
                if holder := _reserve(stack, family, (place[0], address.port, *place[2:])):
                    address, held = replace(address, port=holder.getsockname()[1]), True
        except (OSError, UnicodeError):
            held = False
        if not held:
            raise cannot_listen(address)
        yield address, [address] * workers


def _reserve(stack: ExitStack, family: int, place: tuple[Any, ...]) -> socket.socket | None:
    """A socket that is bound and takes no connections. None if this machine has no such address."""
    try:
        alone = socket.create_server(place, family=family, dualstack_ipv6=place[0] == "::")
    except OSError as error:
        if error.errno in _NO_SUCH_ADDRESS:
            return None
        raise
    with alone:
        holder = stack.enter_context(socket.socket(family))
        alone.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # past the last server's closed connections
        holder.bind(alone.getsockname())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
    return holder
