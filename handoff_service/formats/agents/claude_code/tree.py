"""Which records of a Claude Code log belong to the conversation.

The log is a tree, but most forks are parallel calls, so walking back from the last record would lose work. Instead
everything is kept except what hangs from a prompt that another prompt replaced.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from handoff_service.formats.parsing.values import Record, label, section

INTERRUPTED = "[Request interrupted by user"


@dataclass
class Survey:
    """What a first pass learns of a log's tree. Records go by their numbers.

    `early` maps one that was written before its parent to that parent. `answered_locally` holds the uuids of the slash
    commands that Claude Code answered without a model.
    """

    session_id: str = ""
    is_subagent: bool = False
    dropped: set[int] = field(default_factory=set)
    early: dict[int, int] = field(default_factory=dict)
    answered_locally: set[str] = field(default_factory=set)

    def conversation(self, records: Iterable[object]) -> Iterator[object]:
        """`records` without the abandoned and repeated ones, and with a result never before its call."""
        waiting: dict[int, list[object]] = defaultdict(list)
        for number, record in enumerate(records):
            family = [] if number in self.dropped else [record]
            family += waiting.pop(number, ())
            if number in self.early:
                waiting[self.early[number]] += family
            else:
                yield from family


@dataclass(slots=True)
class _Node:
    """A record's place in the tree."""

    number: int
    parent: str
    is_turn: bool
    is_prompt: bool


def survey(records: Iterable[object]) -> Survey:
    found = Survey()
    nodes: dict[str, _Node] = {}
    seen_sidechain: set[str] = set()
    subagent_id, has_main = "", False
    for number, record in enumerate(map(section, records)):
        uuid, session_id = label(record.get("uuid")), label(record.get("sessionId"))
        is_turn = record.get("type") in ("user", "assistant")
        if uuid in nodes or uuid in seen_sidechain:
            found.dropped.add(number)
        elif record.get("isSidechain"):
            subagent_id = subagent_id or f"{session_id}/agent-{label(record.get('agentId')) or uuid}"
            if uuid and not has_main:
                seen_sidechain.add(uuid)
        else:
            has_main = has_main or is_turn
            if uuid:
                found.session_id = found.session_id or session_id
                parent = label(record.get("parentUuid") or record.get("logicalParentUuid"))
                if label(section(record.get("message")).get("content")).startswith("<local-command-std"):
                    found.answered_locally.add(parent)
                is_turn = is_turn and not record.get("isMeta")
                nodes[uuid] = _Node(number, parent, is_turn, is_turn and _is_prompt(record))
    if subagent_id and not has_main:
        found.session_id, found.is_subagent = subagent_id, True
    found.dropped.update(_abandoned(nodes))
    for node in nodes.values():
        if node.is_turn and (above := nodes.get(node.parent)) and above.number > node.number:
            found.early[node.number] = above.number
    return found


def _is_prompt(record: Record) -> bool:
    if record["type"] != "user" or record.get("isCompactSummary"):
        return False
    content = section(record.get("message")).get("content")
    blocks = list(map(section, content)) if isinstance(content, list) else [{"text": content}]
    return not any(b.get("type") == "tool_result" or label(b.get("text")).startswith(INTERRUPTED) for b in blocks)


def _abandoned(nodes: dict[str, _Node]) -> Iterable[int]:
    live: set[str] = set()
    uuid = next((uuid for uuid in reversed(nodes) if nodes[uuid].is_turn), "")
    while uuid in nodes and uuid not in live:
        live.add(uuid)
        uuid = nodes[uuid].parent

    rivals: dict[str, list[str]] = defaultdict(list)
    anchors: dict[str, str] = {}
    for uuid, node in nodes.items():
        if node.is_prompt and node.parent:
            rivals[_anchor(node.parent, nodes, anchors)].append(uuid)
    doomed = []
    for prompts in rivals.values():
        kept = next((uuid for uuid in prompts if uuid in live), prompts[-1])
        doomed += [uuid for uuid in prompts if uuid != kept and uuid not in live]

    children: dict[str, list[str]] = defaultdict(list)
    for uuid, node in nodes.items():
        if uuid not in live:
            children[node.parent].append(uuid)
    while doomed:
        uuid = doomed.pop()
        doomed += children.pop(uuid, ())
        yield nodes[uuid].number


def _anchor(uuid: str, nodes: dict[str, _Node], anchors: dict[str, str]) -> str:
    """The nearest turn at or above `uuid`: hooks and notices may stand between it and each of two rival prompts."""
    passed: set[str] = set()
    while uuid not in anchors and uuid not in passed and (node := nodes.get(uuid)) and not node.is_turn and node.parent:
        passed.add(uuid)
        uuid = node.parent
    anchor = anchors.get(uuid, uuid)
    anchors.update(dict.fromkeys(passed, anchor))
    return anchor
