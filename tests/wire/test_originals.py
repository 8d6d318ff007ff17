"""An original holds a message's spelling alone, so its item's content can change without it."""

import base64
import json
import re

import pytest

from handoff_service import fit
from handoff_service.core.serialise import dump
from handoff_service.core.thread.items import Item
from handoff_service.formats.importers import read_value
from tests.wire.histories import assistant, user
from tests.wire.recordings import (
    CLAUDE,
    GPT,
    IMAGE,
    MARK,
    PNG,
    THINKING,
    answer,
    context,
    imported,
    recorded,
    text,
    use,
)


async def test_a_shortened_result_keeps_its_blocks_fields(api):
    messages = [user("Go"), assistant([use("a")]), user([answer("a", "word " * 2_000, **MARK)])]
    thread = await recorded(api, {"messages": messages})
    made = await api.PrepareContext(
        thread_id=thread, target={"model": CLAUDE, "format": "anthropic"}, max_result_tokens=200
    )
    (block,) = json.loads(made["payload"])["messages"][-1]["content"]
    assert "characters left out" in block["content"] and block["cache_control"] == MARK["cache_control"]


async def test_a_response_goes_back_without_its_nulls(api):
    thread = await recorded(api, {"messages": [user("Hi")]})
    response = {"id": "m", "model": CLAUDE, **assistant([text("Hello", citations=None, x_new=1)])}
    await api.Append(thread_id=thread, response_json=json.dumps(response))
    assert (await context(api, thread, CLAUDE, "anthropic"))["payload"]["messages"][1] == assistant(
        [text("Hello", x_new=1)]
    )


async def test_a_list_whose_cache_mark_has_moved_continues_its_thread(api):
    first = await imported(api, [user([text("Hi", **MARK)])])
    grown = await api.import_log(json.dumps([user("Hi"), assistant("Hello"), user([text("Bye", **MARK)])]).encode())
    assert (grown["thread_id"], grown["added_items"], grown["updated_items"]) == (first, 2, 0)


def test_an_original_holds_no_second_copy_of_the_content():
    words = [f"secret {n} " * 50 for n in range(6)]
    thinking = THINKING | {"thinking": words[0]}
    reply = assistant([thinking, text(words[1]), use("a") | {"input": {"q": words[2]}}])
    messages = [user([text(words[3]), IMAGE, text(words[4])]), reply, user([answer("a", [text(words[5]), IMAGE])])]
    items = [it for it in read_value(messages).events if isinstance(it, Item)]
    kept = json.dumps([dump(it.original) for it in items])
    assert all(it.original.parts for it in items)
    assert [word for word in ("secret", "U0lH", PNG[:20]) if word in kept] == []
    assert items[0].attachments[0].data == base64.b64decode(PNG)


@pytest.mark.parametrize("spelling", [{"separators": (",", ":"), "ensure_ascii": False}, {}])
def test_an_output_that_codex_wrapped_in_json_goes_back_wrapped_unless_it_is_cut_down(spelling):
    def history(output):
        asked = {"id": "c1", "type": "function", "function": {"name": "shell", "arguments": '{"command":"ls"}'}}
        wrapped = json.dumps({"output": output, "metadata": {"exit_code": 0}}, **spelling)
        return [
            user("List them."),
            {"role": "assistant", "content": None, "tool_calls": [asked]},
            {"role": "tool", "tool_call_id": "c1", "content": wrapped},
        ]

    short = history('"é"\nb\n')
    assert fit(short, model=GPT, to="openai-chat").payload["messages"] == short
    cut = fit(history("a file\n" * 20_000), model=GPT, to="openai-chat", context_window=8_000)
    assert re.match(r"a file\n.*characters left out", cut.payload["messages"][-1]["content"], re.DOTALL)
