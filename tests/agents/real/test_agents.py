"""Codex, pi, Gemini CLI and OpenCode themselves, each started under a terminal on a handoff from the one before."""

import json
import re
import shlex
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tests.agents.real.mock_model import messages
from tests.agents.real.sandbox import sandbox
from tests.agents.sessions import long_history, put, screenshot

AGENTS = ("codex", "pi", "gemini-cli", "opencode")
DENIED = (
    'toolName = "run_shell_command"\ncommandPrefix = "uname"\ndecision = "deny"\npriority = 1\ndenyMessage = "Mine."'
)


def in_codex(tool, arguments, text):
    """Codex's default model calls tools from JavaScript."""
    return {"name": "exec", "input": f"text((await tools.{tool}({json.dumps(arguments)})){text})"}


def in_a_shell(command):
    return {"name": "run_shell_command", "arguments": {"command": command}}


def reading_back(launch, position):
    """The calls by which the model reads an item, as the handoff tells it to."""
    arguments = {"thread_id": launch.thread_id, "item_id": f"#{position}"}
    if launch.agent == "gemini-cli":
        read = re.search(r"and `(.*?)N` for item", launch.text)[1] + str(position)
        return [in_a_shell(read), in_a_shell(f"{read} --db=other.db"), in_a_shell("uname")]
    name = re.search(r"call (\w+_read)\(", launch.text)[1]
    return [
        in_codex(name, arguments, ".content[0].text")
        if launch.agent == "codex"
        else {"name": name, "arguments": arguments}
    ]


def reading_the_file(launch):
    return {
        "codex": in_codex("exec_command", {"cmd": shlex.join(["cat", launch.file]), "login": False}, ".output"),
        "pi": {"name": "read", "arguments": {"path": launch.file}},
        "gemini-cli": {"name": "read_file", "arguments": {"file_path": launch.file}},
        "opencode": {"name": "read", "arguments": {"filePath": launch.file}},
    }[launch.agent]


def items_of(box, thread_id):
    return {it["item"]["position"]: it["item"] for it in json.loads(box.handoff("export", thread_id).stdout)["items"]}


def hop(box, source, agent, *options):
    """Hand over to `agent`, let it work until the model's reply, and import its log."""
    launch = SimpleNamespace(**json.loads(box.handoff("continue", *source, "--with", agent, *options, "--json").stdout))
    with open(launch.file, encoding="utf-8") as file:
        launch.text = file.read()
    launch.items, launch.reply = items_of(box, launch.thread_id), f"Done by {agent} in {launch.handoff_id}."
    left_out = (position for gap in launch.omitted for position in range(gap["first"], gap["last"] + 1))
    launch.wanted = next(it for it in left_out if launch.items[it].get("output", "") not in launch.text)
    calls = reading_back(launch, launch.wanted) if launch.via == "session" else [reading_the_file(launch)]
    box.script(calls, launch.reply)

    def imported():
        launch.back = json.loads(box.handoff("import", "--last", agent, "--json").stdout)
        launch.items_after = items_of(box, launch.back["thread_id"])
        return launch.reply in [item.get("text") for item in launch.items_after.values()]

    with box.terminal(launch.argv, launch.env) as terminal:
        if launch.to_type:
            terminal.wait("end of history")
            terminal.wait({"gemini-cli": "Type your message", "opencode": "ctrl+p"}[agent])
            terminal.enter(launch.to_type, until=box.requests)
        terminal.wait(launch.reply)
        terminal.wait(imported)  # an agent shows a reply before it saves it
        launch.shown = re.sub(r"\x1b\[[\d;?]*\w|\s", "", terminal.output.decode(errors="replace"))
    launch.first_body = json.dumps(box.requests()[0])
    launch.requests = [messages(request) for request in box.requests()]
    return launch


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with sandbox(tmp_path_factory.mktemp("agents")) as opened:
        put(opened.home / ".gemini/policies/mine.toml", f"[[rule]]\n{DENIED}")
        yield opened


@pytest.fixture(scope="module")
def chain(box):
    """One thread, too long for any agent's budget, taken through all four by native sessions."""
    source, hops = [long_history(box.folder / "long.json", 120, image=screenshot())], {}
    for agent in AGENTS:
        request = [] if agent == "pi" else [f"--user-text=Go on, {agent}."]
        hops[agent], source = hop(box, source, agent, *request), ["--last", agent]
    return hops


def assert_holds_every_selected_item(launch, received):
    assert len(launch.sent) > 10 and received.count("Handoff of thread") == 1
    for item in (launch.items[position] for position in launch.sent):
        assert all(item.get(field, "").strip() in received for field in ("text", "command", "output")), item


def assert_came_back_as_the_same_thread(launch):
    assert (launch.back["thread_id"], launch.back["warnings"], launch.back["skipped"]) == (launch.thread_id, [], {})
    assert launch.items_after.items() >= launch.items.items()
    return [item for position, item in launch.items_after.items() if position not in launch.items]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_first_request_holds_every_selected_item_and_ends_on_the_request(chain, agent):
    launch = chain[agent]
    first = launch.requests[0]
    assert launch.via == "session" and launch.used_tokens > 0.8 * {"pi": 32_000, "opencode": 32_000}.get(agent, 64_000)
    assert_holds_every_selected_item(launch, "\n".join(text for _, text in first))
    assert first[-1][0] == "user" and first[-1][1].startswith("Carry on" if agent == "pi" else f"Go on, {agent}.")
    assert not any("turn_aborted" in text for _, text in first)
    assert "endofhistory" in launch.shown and bool(launch.to_type) == (agent == "gemini-cli")


@pytest.mark.parametrize("agent", AGENTS)
def test_an_omitted_item_is_read_back_without_approval(chain, agent):
    launch = chain[agent]
    output = launch.items[launch.wanted]["output"]
    assert not any(output in text for _, text in launch.requests[0])
    assert any(output in text for role, text in launch.requests[1] if role == "tool")


@pytest.mark.parametrize("agent", AGENTS)
def test_the_first_request_holds_a_recent_image(chain, agent):
    assert chain[agent].first_body.count(screenshot()) == 1


def test_gemini_cli_refuses_added_arguments_and_keeps_the_persons_own_policy(chain):
    _, added, denied = (text for role, text in chain["gemini-cli"].requests[-1] if role == "tool")
    assert "unrecognized arguments: --db=other.db" in added and "Mine." in denied


@pytest.mark.parametrize("agent", AGENTS)
def test_its_log_comes_back_as_the_same_thread_with_only_what_was_new(chain, agent):
    launch = chain[agent]
    added = assert_came_back_as_the_same_thread(launch)
    said = [item["text"] for item in added if item["kind"] not in ("command", "tool_call")]
    assert said == [f"Go on, {agent}.", launch.reply][agent == "pi" :]
    assert len(added) - len(said) == len(launch.requests) - 1


def test_one_thread_passes_through_all_four(chain):
    assert len({launch.thread_id for launch in chain.values()}) == 1
    replies = [item.get("text", "") for item in chain[AGENTS[-1]].items_after.values()]
    assert [text for text in replies if "Done by" in text] == [launch.reply for launch in chain.values()]
    for before, after in pairwise(chain.values()):
        assert sum(text.count(before.reply) for _, text in after.requests[0]) == 1


@pytest.mark.parametrize("agent", AGENTS)
def test_one_call_reads_all_of_a_file(box, chain, agent):
    launch = hop(box, [chain[agent].thread_id], agent, "--via=file")
    received = "\n".join(text for role, text in launch.requests[1] if role == "tool")
    assert_holds_every_selected_item(launch, re.sub(r"(?m)^\d+: ", "", received) if agent == "opencode" else received)
    assert [item.get("text") for item in assert_came_back_as_the_same_thread(launch)] == [launch.reply]


def test_opencode_without_a_known_model_waits_for_the_request_in_a_used_home(box, chain):
    path = box.home / ".config/opencode/opencode.json"
    put(path, {key: value for key, value in json.loads(path.read_text()).items() if key != "model"})
    (box.home / ".local/state/opencode/model.json").unlink(missing_ok=True)
    launch = hop(box, ["--last", "opencode"], "opencode", "--user-text=Typed by hand.", "--token-cap=4000")
    assert launch.to_type == launch.requests[0][-1][1] == "Typed by hand."
    assert_holds_every_selected_item(launch, "\n".join(text for _, text in launch.requests[0]))
    assert_came_back_as_the_same_thread(launch)
