"""The snippets in docs/formats.md, run with the real SDKs against a local server that records what they send."""

import base64
import json
import re
from copy import deepcopy
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import boto3
import pytest
from google import genai

from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.request.conversation import Conversation, Message, ToolDefinition, ToolUse, ToolUses
from handoff_service.core.thread.items import Attachment, Role, ToolCall
from handoff_service.formats.wire import renderer
from tests.support.needs import ROOT

GENAI_SNIPPET, BOTO3_SNIPPET = re.findall(r"```python\n(.*?)```", (ROOT / "docs/formats.md").read_text("utf-8"), re.S)
FILES = (Attachment("a.png", "image/png", data=b"png"), Attachment("b.pdf", "application/pdf", data=b"pdf"))
CONVERSATION = Conversation(
    (Message(Role.USER, "Look.", FILES), ToolUses((ToolUse(ToolCall("read", '{"file_path":"a"}', "c1"), "ok"),))),
    "Be brief.",
    (ToolDefinition("read", "Reads.", '{"type":"object","properties":{"file_path":{"type":"string"}}}'),),
)


class Recorder(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"{}")


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_google_genai_sends_the_payload(server):
    payload = renderer("gemini", ModelProfile("m"))(CONVERSATION).payload
    client = genai.Client(vertexai=False, api_key="unused", http_options={"base_url": server.url})
    exec(GENAI_SNIPPET, {"client": client, "model": "m", "payload": deepcopy(payload)})
    # The SDK spells some fields the other way that the API takes.
    sent = (
        json.dumps(server.body)
        .replace("mime_type", "mimeType")
        .replace("parameters_json_schema", "parametersJsonSchema")
    )
    body = json.loads(sent)
    assert (body["contents"], body["tools"]) == (payload["contents"], payload["tools"])
    assert body["systemInstruction"]["parts"] == [{"text": "Be brief."}]


def test_boto3_sends_the_payload(server):
    payload = renderer("bedrock", ModelProfile("m"))(CONVERSATION).payload
    decoded = deepcopy(payload)
    exec(BOTO3_SNIPPET, {"base64": base64, "payload": decoded})
    session = boto3.Session(aws_access_key_id="unused", aws_secret_access_key="unused", region_name="us-east-1")
    session.client("bedrock-runtime", endpoint_url=server.url).converse(modelId="m", **decoded)
    assert server.body == payload
