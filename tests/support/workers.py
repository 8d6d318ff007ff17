"""Finding the workers of a `server_process`, and reaching each."""

import grpc
import psutil

_MOST_TRIES = 200
_OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1)]


def workers_of(server):
    return psutil.Process(server.pid).children()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def channel_to_each(server, blocking=False):
    """In the workers' order. The kernel chooses a connection's worker, so this connects until every worker has one."""
    workers, found = workers_of(server), {}
    port = int(server.address.rpartition(":")[2])

    def connections():
        return {(it, c.raddr) for it in workers for c in it.net_connections("tcp") if c.raddr and c.laddr.port == port}

    for _ in range(_MOST_TRIES):
        before = connections()
        channel = (grpc if blocking else grpc.aio).insecure_channel(server.address, _OWN_CONNECTION)
        if blocking:
            grpc.channel_ready_future(channel).result()
        else:
            await channel.channel_ready()
        new = connections() - before  # the kernel's table can skip a row when it changes while it is read
        is_first = len(new) == 1 and found.setdefault(new.pop()[0], channel) is channel
        if not is_first and (closing := channel.close()):
            await closing
        if len(found) == len(workers):
            return [found[worker] for worker in workers]
    raise AssertionError("some worker takes no connections")
