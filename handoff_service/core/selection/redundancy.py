"""Items that are not worth their room: later work replaced them, or another item says the same."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from handoff_service.core.thread.items import Kind
from handoff_service.core.thread.meta import ItemMeta
from handoff_service.core.work.topics import Outcome, Topic

_REWRITTEN_SHARE = 0.5
"""After smaller changes than this share of its size, most of a read still holds."""
_SHORTEST_ECHO = 300
_ECHO_SHARE = 0.8


def superseded(metas: Sequence[ItemMeta], indices: Iterable[int]) -> set[int]:
    """Calls and plans that were made again, changes that failed, and reads of a file that was largely rewritten.

    `indices` come newest first.
    """
    stale, repeated, change, ok = set(), set(), Kind.FILE_CHANGE, Outcome.OK
    rewritten: dict[str, int] = defaultdict(int)
    for index in indices:
        meta = metas[index]
        features = meta.features
        action, files = features.action, features.files
        if not action:
            continue
        if meta.kind is not change:
            if action in repeated or (files and rewritten[files[0]] >= meta.chars * _REWRITTEN_SHARE):
                stale.add(index)
            if features.outcome == ok or not files:
                repeated.add(action)
        elif features.outcome == ok:
            for file in files:
                rewritten[file] += meta.chars // len(files)
        else:
            stale.add(index)
    return stale


def unresolved_errors(metas: Sequence[ItemMeta], indices: Iterable[int]) -> Iterator[int]:
    """Errors, and failed calls that were not tried again. `indices` come newest first.

    A look that fails without a word, as `grep` does when nothing matches, is no error.
    """
    tried = set()
    for index in indices:
        features = metas[index].features
        if features.outcome == Outcome.FAILED and features.action not in tried and features.facts != Topic.ERROR:
            yield index
        if features.action:
            tried.add(features.action)


def echoes(metas: Sequence[ItemMeta], original: int, indices: Iterable[int]) -> Iterator[int]:
    """The items that say much the same as `original`, such as the file that a plan was saved to."""
    chars, terms = metas[original].chars, set(metas[original].features.terms)
    for index in indices if chars >= _SHORTEST_ECHO else ():
        if index != original and chars * _ECHO_SHARE <= metas[index].chars <= 3 * chars:
            other = metas[index].features.terms
            if len(terms.intersection(other)) >= _ECHO_SHARE * max(len(terms), len(other) / 3):
                yield index
