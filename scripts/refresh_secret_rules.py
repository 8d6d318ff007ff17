"""Rewrites the shipped secret rules from Betterleaks' own: `betterleaks config show | python THIS_FILE`.

It keeps each rule's pattern, its keywords and the simple terms of its filter. The rules that depend on a file's path,
that only name an account, or whose filter is a program are left out; `redaction/rules.py` has its own for the last.
"""

import json
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

TARGET = Path(__file__).parents[1] / "handoff_service" / "redaction" / "betterleaks.jsonl"

_SOURCE_ENDING = r"""(?:\\?['"\x60]|[\s;]|\\[nr]|$)"""
_PROSE_ENDING = r"(?:[^\w-]|$)"
"""In a conversation, a comma, a bracket or a full stop may follow a key too."""

_SECRET_PART = re.compile(r"secret|passphrase|security-token")
_NOT_SECRET = re.compile(r"^generic-|-client-id|-public-|-pub-key")


def converted(rule: dict[str, Any]) -> dict[str, Any] | None:
    is_companion = rule.get("skipReport") and not _SECRET_PART.search(rule["id"])
    if "regex" not in rule or "path" in rule or is_companion or _NOT_SECRET.search(rule["id"]):
        return None
    terms = rule.get("filter", "")
    entropy = re.search(r'entropy\(finding\["secret"\]\) <=? ([\d.]+)', terms)
    lists = re.findall(r'(?<!!)matchesAny\(finding\["secret"\], \[((?:\s*`[^`]*`,?)+)\s*\]\)', terms)
    return {
        "kind": re.sub(r"\.\d+$", "", rule["id"]),
        "pattern": rule["regex"].replace(_SOURCE_ENDING, _PROSE_ENDING),
        "keywords": rule["keywords"],
        "group": rule.get("valueGroup", 0),
        "least_entropy": float(entropy[1]) if entropy else 0.0,
        "not_words": "tokenRatio" in terms,
        "unless": "|".join(f"(?:{pattern})" for listed in lists for pattern in re.findall(r"`([^`]*)`", listed)),
    }


def main() -> None:
    rules = filter(None, map(converted, tomllib.load(sys.stdin.buffer)["rules"]))
    lines = (json.dumps({key: value for key, value in rule.items() if value}) for rule in rules)
    TARGET.write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main()
