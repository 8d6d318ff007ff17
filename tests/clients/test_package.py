"""The Python client as a whole: its calls, its docs, its types, and what it needs installed."""

import os
import re
import subprocess
import sys

import pytest

from handoff_client import Client
from handoff_client._contexts import ContextOptions
from handoff_client._handoffs import HandoffOptions
from handoff_client._wire import _METHODS
from handoff_client.v1.context_pb2 import PrepareContextRequest
from handoff_client.v1.handoff_pb2 import PrepareHandoffRequest
from handoff_service.rpc.dispatch import METHODS
from tests.clients import page
from tests.support import needs

INSTALLER = dict(os.environ)  # pip's settings are in the real home folder
USE = """
from handoff_client import Client, Target
with Client({server!r}) as client:
    thread = client.create_thread().thread_id
    with client.hand_off(thread, Target(model="gpt-4o", format="text"), user_text="hello") as handoff:
        print(handoff.payload["text"])
"""


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_rpc_has_a_call():
    assert sorted(method.name for method in _METHODS.values()) == sorted(METHODS)
    missing = [name for name in METHODS if not hasattr(Client, re.sub(r"\B([A-Z])", r"_\1", name).lower())]
    assert missing == ["AppendStream"]  # `append` makes it


@pytest.mark.parametrize(
    ("options", "message"), [(HandoffOptions, PrepareHandoffRequest), (ContextOptions, PrepareContextRequest)]
)
def test_the_typed_options_are_the_requests_fields(options, message):
    assert set(options.__annotations__) == set(message.DESCRIPTOR.fields_by_name) - {
        "thread_id",
        "target",
        "request_id",
    }


@pytest.mark.parametrize("name", ["clients.md", "quickstart.md"])
def test_the_docs_examples_print_what_is_shown(server, providers, tmp_path, name):
    code, shown = page.program("python", name)
    printed = output(sys.executable, "-c", code, cwd=tmp_path, env=os.environ | page.environment(server, providers))
    assert printed.splitlines() == shown != []


@pytest.mark.parametrize("language", ["python", "ts"])
def test_the_first_example_has_ten_lines(language):
    assert len(page.blocks(language)[0].splitlines()) <= 10


@pytest.mark.parametrize("service_first", [True, False])
def test_it_shares_a_process_with_the_service(server, service_first):
    parts = ["import handoff_service.rpc.server", USE.format(server=server)]
    assert output(sys.executable, "-c", "\n".join(parts if service_first else reversed(parts))) == "hello\n"


@pytest.mark.skipif(not (os.environ.get("CI") or os.environ.get("FULL")), reason="installs packages: set FULL=1")
def test_it_installs_and_works_without_the_service(server, tmp_path):
    output(sys.executable, "-m", "venv", tmp_path)
    python = tmp_path / "bin" / "python"
    output(python, "-m", "pip", "install", needs.ROOT / "clients" / "python", env=INSTALLER)
    installed = set(re.findall(r"^[\w-]+", output(python, "-m", "pip", "freeze", cwd=tmp_path).replace("_", "-"), re.M))
    assert installed == {"handoff-client", "googleapis-common-protos", "grpcio", "protobuf", "typing-extensions"}
    assert output(python, "-I", "-c", USE.format(server=server)) == "hello\n"
