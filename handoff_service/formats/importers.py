"""Any history in: agents' logs, API message lists, request bodies and responses, as items and provider turns."""

from handoff_service.core.thread.items import Item
from handoff_service.formats.log_file import file_to_upload, read_file, read_upload
from handoff_service.formats.parsing import results
from handoff_service.formats.parsing.log import Log, LogInfo
from handoff_service.formats.parsing.results import is_orphan_result
from handoff_service.formats.wire.definitions import read_tools
from handoff_service.formats.wire.history import read_value
from handoff_service.formats.wire.originals.template import rewrapped
from handoff_service.formats.wire.response import read_response
from handoff_service.formats.wire.resuming import PausedReaders

__all__ = [
    "Log",
    "LogInfo",
    "PausedReaders",
    "file_to_upload",
    "is_orphan_result",
    "read_file",
    "read_response",
    "read_tools",
    "read_upload",
    "read_value",
    "with_result",
]


def with_result(open_item: Item, result: Item) -> Item:
    """`open_item` completed by the orphan `result`, exactly as if they had been read together."""
    return rewrapped(results.with_result(open_item, result), result.output)
