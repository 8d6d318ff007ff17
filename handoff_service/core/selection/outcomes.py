"""What later work did to earlier items. Both functions take indices newest first."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from handoff_service.core.thread.items import Kind, Status
from handoff_service.core.thread.meta import ItemMeta

_REWRITTEN_SHARE = 0.5
"""After smaller changes than this share of its size, most of a read still holds."""


def superseded(metas: Sequence[ItemMeta], indices: Iterable[int]) -> set[int]:
    """Calls and plans that were made again, changes that failed, and reads of a file that was largely rewritten."""
    stale, repeated = set(), set()
    rewritten: dict[str, int] = defaultdict(int)
    for index in indices:
        meta = metas[index]
        action, files = meta.features.action, meta.features.files
        if not action:
            continue
        if meta.kind is not Kind.FILE_CHANGE:
            if action in repeated or (files and rewritten[files[0]] >= meta.chars * _REWRITTEN_SHARE):
                stale.add(index)
            if meta.status is Status.COMPLETED or not files:
                repeated.add(action)
        elif meta.status is Status.COMPLETED:
            for file in files:
                rewritten[file] += meta.chars // len(files)
        else:
            stale.add(index)
    return stale


def unresolved_errors(metas: Sequence[ItemMeta], indices: Iterable[int]) -> Iterator[int]:
    """Errors, and failed calls that were not tried again."""
    tried = set()
    for index in indices:
        meta = metas[index]
        action = meta.features.action
        if (meta.status is Status.FAILED or meta.kind is Kind.ERROR) and action not in tried:
            yield index
        if action:
            tried.add(action)
