"""A plausible request for every RPC, made from the descriptors by field name, so that no RPC has to be listed."""

import importlib
import json
import pkgutil
import re
import secrets

from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass

from handoff_service import v1
from handoff_service.core.errors import HandoffError
from handoff_service.v1.threads_pb2 import AppendRequest
from tests.support.service import TARGET, as_dict, assistant, user

RPCS = [
    rpc
    for module in pkgutil.iter_modules(v1.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(f"{v1.__name__}.{module.name}").DESCRIPTOR.services_by_name.values()
    for rpc in service.methods
]
PRIVATE = "zanzibar"
"""A word in all that `seed` stores, and in no request."""

PLAUSIBLE = {
    "target": TARGET | {"format": "openai-responses"},
    "title": "A title",
    "text": "A text",
    "query": "launch code",
    "position": 1,
    "item_id": "#1",
    "items": [user("One more")],
    "state": "DELIVERY_STATE_PENDING",
    "call": {"name": "thread_read", "arguments": '{"item_id": "#1"}', "call_id": "c1"},
    "input_tokens": 100,
    "message": "prompt is too long: 210000 tokens > 200000 maximum",
    "identity": {"provider": "openai", "api": "openai-responses", "model": "gpt-4o"},
    "output_json": '[{"type": "compaction", "encrypted_content": "opaque"}]',
    "max_age_days": 1,
    "markdown": "<!-- handoff:knowledge begin -->\n### [note] Launch code\nA text\n<!-- handoff:knowledge end -->",
}
_NAMED_BY = {"parent_thread_id": "thread_id", "source_thread_id": "thread_id"}
_CHANGING = re.compile(r"\b[a-z]{1,2}_?[0-9a-f]{8,}\b|\d{4}-\d\d-\d\dT[\d:.]+Z")


async def seed(api):
    """Store one of everything, and return the names by which requests refer to it."""
    names = {"project": f"project-{secrets.token_hex(3)}"}
    items = user(f"The launch code is {PRIVATE}"), assistant(f"Noted: {PRIVATE}"), user("And then?")
    parent = await api.thread(*items, title=PRIVATE, **names)
    names["thread_id"] = (await api.ForkThread(thread_id=parent, title=PRIVATE))["thread"]["thread_id"]
    entry = await api.AddEntry(project=names["project"], title="Launch code", text=PRIVATE, shared=True)
    names["entry_id"] = entry["entry"]["entry_id"]
    names["handoff_id"] = (await api.prepare(names["thread_id"]))["handoff_id"]
    names["context_id"] = (await api.PrepareContext(thread_id=names["thread_id"], target=TARGET))["context_id"]
    return names


def absent(names):
    """Names of the same shapes, of nothing."""
    return {field: name[:-6] + secrets.token_hex(3) for field, name in names.items()}


def requests_for(rpc, names, **more):
    """The messages to send: one, which for a stream of chunks holds them all."""
    message = _filled(GetMessageClass(rpc.input_type), PLAUSIBLE | names | more)
    if rpc.name == "AppendStream":
        message.chunk = _filled(AppendRequest, PLAUSIBLE | names).SerializeToString()
    elif rpc.client_streaming:
        message.chunk = json.dumps([{"role": "user", "content": "Imported"}]).encode()
    return [message]


def names_something(rpc, names):
    return requests_for(rpc, names) != requests_for(rpc, absent(names))


async def answer(api, rpc, names, **more):
    """The reason or "OK", and all that was said, with the names given and any new ids and times masked."""
    messages = requests_for(rpc, names, **more)

    async def stream():
        for message in messages:
            yield message

    request = stream() if rpc.client_streaming else messages[0]
    try:
        if rpc.server_streaming:
            responses = [response async for response in api.backend.stream(rpc.name, request)]
        else:
            responses = [await api.backend.call(rpc.name, request)]
        reason, said = "OK", [getattr(response, "chunk", None) or as_dict(response) for response in responses]
    except HandoffError as error:
        reason, said = error.reason.value, [error.message, sorted(error.metadata.items())]
    text = repr(said)
    for field, name in names.items():
        text = text.replace(name, field)
    return reason, _CHANGING.sub("*", text)


def _filled(cls, values):
    return ParseDict(_fields(cls.DESCRIPTOR, values), cls())


def _fields(descriptor, values):
    fields = {}
    for field in descriptor.fields:
        if (name := _NAMED_BY.get(field.name, field.name)) in values:
            fields[field.name] = values[name]
        elif field.message_type and field.message_type.name.endswith("Request"):
            fields[field.name] = _fields(field.message_type, values)
    return fields
