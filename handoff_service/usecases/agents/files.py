"""The private files that starting an agent leaves on this machine: where they go, writing them and removing them."""

import os
import shutil
import tempfile
import tomllib
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

from handoff_service.config import Settings, data_folder


@dataclass(frozen=True, slots=True)
class LaunchFiles:
    """The paths of one start of an agent. The agent may be given `folder`, and nothing beside it."""

    folder: Path

    @classmethod
    def of(cls, thread_id: str, handoff_id: str) -> "LaunchFiles":
        return cls(_folder_of(thread_id) / handoff_id)

    @property
    def handoff(self) -> Path:
        return self.folder / f"handoff-{self.folder.name}.txt"

    @property
    def grant(self) -> Path:
        return self.folder.with_suffix(".toml")

    @property
    def private_folder(self) -> Path:
        return self.folder.with_suffix(".private")

    def remove(self) -> None:
        for folder in (self.folder, self.private_folder):
            if folder.is_dir():
                shutil.rmtree(folder)
        self.grant.unlink(missing_ok=True)  # last, since it tells whose the others are
        with suppress(OSError):
            self.folder.parent.rmdir()


def write_private(path: Path, text: str) -> None:
    """Write a new file whole or not at all. Only this user can open it, and the folders that it needs."""
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
    descriptor, unfinished = tempfile.mkstemp(".part", ".", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(text.encode(errors="surrogateescape"))
            file.flush()
            os.fsync(descriptor)
        os.replace(unfinished, path)
    except BaseException:
        os.unlink(unfinished)
        raise


def remove_launch_files(thread_id: str, settings: Settings, handoff_ids: Container[str] = ()) -> None:
    """Delete what was written on this machine for a thread of the store in `settings`, and for no other store's.

    Two stores give the same log the same thread id, so each start's grant is asked which store it opens. A server has
    many addresses, so it also knows its own by the thread's `handoff_ids`.
    """
    for grant in _folder_of(thread_id).glob("*.toml"):
        try:
            values = tomllib.loads(grant.read_text("utf-8"))
        except (OSError, ValueError):
            continue
        if server := values.get("server"):
            is_ours = server == (settings.server or settings.listen) or grant.stem in handoff_ids
        else:
            is_ours = not settings.server and _identity(str(values.get("db"))) == _identity(database_of(settings))
        if is_ours:
            LaunchFiles(grant.with_suffix("")).remove()


def _identity(database: str) -> object:
    """The same for each way to name a database: through a link, or as another user."""
    if "://" not in database:
        return os.path.realpath(database)
    url = urlsplit(database)
    return url.netloc.rpartition("@")[2], url.path, url.query


def database_of(settings: Settings) -> str:
    """The database as it is named from any folder. It is empty where a server is in use."""
    if settings.server:
        return ""
    return settings.database if "://" in settings.database else absolute_path(settings.database)


def absolute_path(path: str) -> str:
    return str(Path(os.path.expanduser(path)).absolute())


def _folder_of(thread_id: str) -> Path:
    """Named by a hash, since an id may hold anything that a path must not."""
    return data_folder().absolute() / "handoffs" / sha256(thread_id.encode()).hexdigest()[:16]
