"""`handoff mcp`"""

import argparse
from dataclasses import replace
from importlib.util import find_spec

from handoff_service.cli.options import Commands, add_redact, command, count
from handoff_service.cli.output import say_stderr
from handoff_service.config import Settings
from handoff_service.config.listen import listen_address
from handoff_service.core.errors import missing_extra
from handoff_service.rpc.backend import open_backend
from handoff_service.v1.handoff_pb2 import Target


def configure(commands: Commands) -> None:
    summary = "serve thread_read and thread_search over MCP"
    parser = command(commands, "mcp", run, summary, "claude mcp add handoff -- handoff mcp", json=False)
    parser.add_argument("--listen", metavar="HOST:PORT", help="use streamable HTTP, with tokens, in place of stdio")
    parser.add_argument("--insecure", action="store_true", help="listen beyond this machine without TLS")
    parser.add_argument("--thread", default="", metavar="THREAD", help="open this thread only")
    parser.add_argument("--whole-project", action="store_true", help="also search the project's other threads")
    parser.add_argument("--model", metavar="M", help="the model whose window the results must fit")
    parser.add_argument("--context-window", type=count, metavar="N", help="in place of the model's known window")
    add_redact(parser)


async def run(arguments: argparse.Namespace, settings: Settings) -> None:
    if not find_spec("mcp"):
        raise missing_extra("mcp", "handoff mcp")
    from handoff_service.mcp.http import serve_http
    from handoff_service.mcp.tools import Offer, build_server, serve_stdio

    target = Target(model=arguments.model, context_window=arguments.context_window, redact=arguments.redact)
    offer = Offer(target, arguments.thread, arguments.whole_project, settings.knowledge.allow_proposals)
    # Over HTTP every caller is asked for a token, whatever the settings say.
    exposure = replace(settings, require_keys=True, insecure=settings.insecure or arguments.insecure)
    address = None if arguments.listen is None else listen_address(arguments.listen, exposure)
    async with open_backend(settings) as backend:
        server = build_server(backend, offer)
        if address:
            await serve_http(server, backend, address, settings, lambda url: say_stderr(f"listening on {url}"))
        else:
            await serve_stdio(server)
