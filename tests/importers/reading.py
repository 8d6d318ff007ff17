"""Short ways to load the samples and to state what was read."""

import json
from dataclasses import replace
from pathlib import Path

from handoff_service.core.thread.items import Item
from handoff_service.formats.importers import read_file, read_value

SAMPLES = {path.stem: path for path in sorted((Path(__file__).parent / "samples").iterdir())}
FAULTS = Path(__file__).parent / "faults"
API_FORMATS = ("openai-chat", "openai-responses", "anthropic", "gemini", "bedrock")
ASK = "Why is the café menu empty?"


class Read:
    def __init__(self, log):
        self.info = log.info
        self.events = list(log.events)
        self.items = [event for event in self.events if isinstance(event, Item)]
        self.turns = [event for event in self.events if not isinstance(event, Item)]
        self.calls = [item for item in self.items if item.call]

    def texts(self, kind):
        return [item.text for item in self.items if item.kind == kind]

    @property
    def outline(self):
        return [
            (item.kind, item.command or item.change or item.call.name, item.status, item.output)
            if item.call or item.command
            else (item.kind, item.text)
            for item in self.items
        ]

    @property
    def usage(self):
        return [(turn.model, turn.input_tokens, turn.usage.used_tokens) for turn in self.turns]


def key_order_aside(events):
    """With each original's templates parsed, since an SDK writes the same keys in its own order."""

    def parsed(original):
        return replace(original, parts=tuple(map(json.loads, original.parts)))

    return [replace(it, original=parsed(it.original)) if isinstance(it, Item) else it for it in events]


def load(path, *options):
    return Read(read_file(path, *options))


def value(history, *options):
    return Read(read_value(history, *options))


def records(path):
    """Every JSON value in a file, however the values are laid out."""
    text, found, at = path.read_text(encoding="utf-8"), [], 0
    while at < len(text):
        if text[at].isspace():
            at += 1
        else:
            record, at = json.JSONDecoder().raw_decode(text, at)
            found.append(record)
    return found


def saved(folder, lines):
    path = folder / "log"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def user(content):
    return {"role": "user", "content": content}


def calling(*calls):
    """An assistant's chat message, from (id, name, arguments) triples."""
    functions = [(call_id, {"name": name, "arguments": json.dumps(arguments)}) for call_id, name, arguments in calls]
    tool_calls = [{"id": call_id, "type": "function", "function": function} for call_id, function in functions]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}


def answer(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}
