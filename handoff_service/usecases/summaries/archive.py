"""Writing a thread to the archive folder, as JSON and as Markdown."""

import errno
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import IO

import anyio

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.store import Tx
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.service import Caller
from handoff_service.usecases.threads.export import ExportFormat, write_export

_SUFFIXES = {ExportFormat.JSON: "json", ExportFormat.MARKDOWN: "md"}
_PLAIN_NAME = re.compile("[a-z0-9][a-z0-9_-]{0,63}")


async def archive(tx: Tx, caller: Caller, row: ThreadRow, folder: str) -> tuple[str, ...]:
    """The files' paths within `folder`. `tx` must be a read snapshot, and `row` read in it.

    Files are named after the thread's state, so a retry writes over its own and never over those of another state.
    """
    root, thread = Path(os.path.expanduser(folder)), row.thread
    within = Path(_folder_name(caller.tenant), _folder_name(thread.thread_id))
    stem = f"{thread.update_time:%Y%m%dT%H%M%S.%fZ}-v{row.version}"
    files = {format: within / f"{stem}.{suffix}" for format, suffix in _SUFFIXES.items()}
    with archive_errors():
        for made in (root, root / within.parent, root / within):
            made.mkdir(mode=0o700, parents=True, exist_ok=True)
        for format, path in files.items():
            with replacing(root / path) as file:
                await write_export(tx, row, format, file)
                file.flush()
                await anyio.to_thread.run_sync(os.fsync, file)  # or `replacing` would wait for it on the event loop
    return tuple(path.as_posix() for path in files.values())


def archives_of(folder: str, tenant: str, thread_id: str) -> list[Path]:
    """The JSON archives of every thread that has had this id."""
    return sorted(Path(os.path.expanduser(folder), _folder_name(tenant), _folder_name(thread_id)).glob("*-v*.json"))


@contextmanager
def archive_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = Reason.STORE_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else Reason.BAD_CONFIG
        raise HandoffError(reason, f"cannot write to summaries.archive_folder ({error.strerror}): fix it") from None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` whole and durably, or not at all: retention counts on it."""
    descriptor, partial = tempfile.mkstemp(".partial", ".", path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        _put_in_place(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def _put_in_place(partial: str, path: Path) -> None:
    os.replace(partial, path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _folder_name(name: str) -> str:
    """An id can hold anything, such as `../`. Distinct ids get distinct names, even where case is ignored."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    return f"{re.sub('[^a-z0-9]+', '_', name.lower())[:40]}.{blake2b(name.encode(), digest_size=8).hexdigest()}"
