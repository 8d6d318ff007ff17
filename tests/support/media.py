"""Images and documents for tests, and messages that hold them."""

import base64
import io
import json

from PIL import Image


def png(shade=0, size=(64, 48), padding=0):
    """A real PNG. Each shade has other bytes, and `padding` makes the file that much longer."""
    file = io.BytesIO()
    Image.new("L", size, shade).save(file, "PNG")
    return file.getvalue() + bytes(padding)


def pdf(pages):
    objects = "".join(f"{n + 2} 0 obj<</Type/Page/Parent 1 0 R>>endobj\n" for n in range(pages))
    return f"%PDF-1.4\n1 0 obj<</Type/Pages/Count {pages}>>endobj\n{objects}%%EOF".encode()


def b64(data):
    return base64.b64encode(data).decode()


def block(data, media_type="image/png"):
    """In Anthropic's shape."""
    kind = "image" if media_type.startswith("image/") else "document"
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": b64(data)}}


def asks(text, *blocks):
    return {"role": "user", "content": [*blocks, {"type": "text", "text": text}]}


def says(text):
    return {"role": "assistant", "content": text}


def looks(*blocks, call_id="t1"):
    """A call, and a result that holds `blocks`."""
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "look", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": list(blocks)}]},
    ]


async def recorded(api, messages, thread=""):
    """The id of a thread to which `messages` were appended in one call: `thread`, or a new one."""
    thread = thread or await api.thread()
    await api.Append(thread_id=thread, messages_json=json.dumps(messages))
    return thread
