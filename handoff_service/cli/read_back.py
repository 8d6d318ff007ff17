"""The program through which an agent that `handoff continue` started reads its thread back.

It is run without approval, so it has no option and reads no variable that could widen its grant.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from handoff_service.cli.main import reporting_failure
from handoff_service.cli.output import say
from handoff_service.core.read.slices import READ_TOOL, SEARCH_TOOL
from handoff_service.rpc.backend import open_backend
from handoff_service.rpc.codec import encode
from handoff_service.usecases.agents.grant import Grant, read_grant
from handoff_service.v1.handoff_pb2 import Target
from handoff_service.v1.model_pb2 import ToolCall
from handoff_service.v1.read_pb2 import AnswerToolCallRequest


def _parser() -> argparse.ArgumentParser:
    """Each option is named, and stored, as the tool's argument, since the results speak of those."""
    parser = argparse.ArgumentParser(prog="read_back", description="Read the thread that was handed to you.")
    parser.add_argument("grant", type=Path)
    actions = parser.add_subparsers(required=True)
    actions.add_parser("mcp", help="serve the tools over MCP").set_defaults(tool="")
    search = actions.add_parser("search", help="find items")
    search.add_argument("query", nargs="+", metavar="WORDS")
    search.set_defaults(tool=SEARCH_TOOL)
    read = actions.add_parser("read", help="print an item, or without one a list of items")
    read.add_argument("--item", "--item-id", "--item_id", dest="item_id", metavar="N")
    read.add_argument("--text-offset", "--text_offset", "--offset", metavar="N", help="the character to start at")
    read.add_argument("--after-position", "--after_position", metavar="N", help="list the items after this one")
    read.set_defaults(tool=READ_TOOL)
    return parser


async def _serve(grant: Grant) -> None:
    from handoff_service.mcp.tools import Offer, build_server, serve_stdio

    offer = Offer(encode(Target, grant.target), grant.thread_id, proposals=grant.settings.knowledge.allow_proposals)
    async with open_backend(grant.settings) as backend:
        await serve_stdio(build_server(backend, offer))


async def _answer(grant: Grant, call: ToolCall) -> None:
    request = AnswerToolCallRequest(thread_id=grant.thread_id, call=call, target=encode(Target, grant.target))
    async with open_backend(grant.settings) as backend:
        answer = await backend.call("AnswerToolCall", request)
    say(answer.text)
    if answer.is_error:
        sys.exit(1)


def main() -> None:
    with reporting_failure():
        arguments = vars(_parser().parse_args())
        grant, tool = read_grant(arguments.pop("grant")), arguments.pop("tool")
        if "query" in arguments:
            arguments["query"] = " ".join(arguments["query"])
        asyncio.run(_answer(grant, ToolCall(name=tool, arguments=json.dumps(arguments))) if tool else _serve(grant))


if __name__ == "__main__":
    main()
