"""The options that describe a target."""

import argparse
from pathlib import Path

from handoff_service.cli.options import add_redact, count, json_text
from handoff_service.core.budget.profile import TEMPLATES
from handoff_service.usecases.common.target import FORMAT_NAMES
from handoff_service.v1 import handoff_pb2


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="M", help="the target model's id")
    parser.add_argument("--to", required=True, choices=FORMAT_NAMES, metavar="FORMAT", help=", ".join(FORMAT_NAMES))
    parser.add_argument("--context-window", type=count, metavar="N", help="in place of the model's known window")
    parser.add_argument("--max-output-tokens", type=count, metavar="N", help="keep at least this much free")
    parser.add_argument("--template", choices=TEMPLATES, help="a local model's strict chat template")
    parser.add_argument("--tool-definitions", type=Path, metavar="FILE", help="the target's tools, as JSON")
    parser.add_argument("--read-tools", action="store_true", help="add thread_read and thread_search to them")
    parser.add_argument("--cache-marks", action="store_true", help="ask Claude or Nova to cache the request")
    parser.add_argument("--omit-attachments", action="store_true", help="only name the history's images and documents")
    add_redact(parser)


def target_of(arguments: argparse.Namespace) -> handoff_pb2.Target:
    return handoff_pb2.Target(
        model=arguments.model,
        format=arguments.to,
        context_window=arguments.context_window,
        max_output_tokens=arguments.max_output_tokens,
        template=arguments.template,
        tool_definitions_json=arguments.tool_definitions and json_text(arguments.tool_definitions),
        include_read_tools=arguments.read_tools,
        cache_marks=arguments.cache_marks,
        omit_attachments=arguments.omit_attachments,
        redact=arguments.redact,
    )
