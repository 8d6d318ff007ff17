"""Redaction on each path from a stored thread to a model."""

import base64
import json

import pytest

from handoff_service.config.knowledge import KnowledgeSettings
from handoff_service.config.redaction import RedactionSettings
from handoff_service.config.summaries import SummarySettings
from handoff_service.models.tokens import count_tokens
from tests.support.fake_model import fake_model
from tests.support.secrets import leaked, made_up_secrets
from tests.support.service import TARGET, assistant, command, fails, running, user

pytestmark = pytest.mark.anyio

PLANTED = made_up_secrets(1)
BY_KIND = {it.kind: it for it in PLANTED}
KEY, PASSWORD = BY_KIND["github"], BY_KIND["yaml-password"]
REDACTED = TARGET | {"redact": True}
FILLER = "compiling the module and linking it\n"


def thread_items(planted=PLANTED):
    items = [user(f"Deploy the shop. Log in with {PASSWORD.value} if asked.")]
    for n, secret in enumerate(planted):
        call = {"name": "bash", "arguments": json.dumps({"command": secret.line}), "call_id": f"c{n}"}
        items += [
            command(secret.line, f"{secret.line}\n{FILLER * 30}{secret.line}", call=call, exit_code=n % 2),
            (user if n % 2 else assistant)(f"Step {n}:\n{secret.line}"),
        ]
    return [*items, assistant(PASSWORD.line)]


def text_file(secret, **fields):
    return {"name": "shop.env", "media_type": "text/plain", "data": base64.b64encode(secret).decode(), **fields}


@pytest.fixture
async def served(tmp_path):
    async with running(tmp_path / "db") as api:
        yield api


async def answer(api, thread_id, name, target=(), secret=None, **arguments):
    call = {"name": name, "arguments": json.dumps(arguments)}
    return (await api.AnswerToolCall(secret, thread_id=thread_id, call=call, target=dict(target)))["text"]


async def test_a_handoff_hides_all_at_any_size_and_leaves_the_thread_alone(api):
    thread_id = await api.thread(*thread_items())
    for size in ({"token_cap": 1500}, {"token_cap": 6000}, {"lift_token_cap": True}):
        for mode in ("TOOL_MODE_TEXT", "TOOL_MODE_NATIVE"):
            target = {"redact": True, "tool_mode": mode}
            handoff = await api.prepare(thread_id, target, include_text=True, include_history=True, **size)
            assert leaked(PLANTED, json.dumps(handoff)) == []
            assert handoff["budget"]["used_tokens"] <= handoff["budget"]["tokens"]
    calls = [call for message in handoff["payload"]["messages"] for call in message.get("tool_calls", ())]
    assert len(calls) == len(PLANTED)
    assert all("[REDACTED:" in json.loads(call["function"]["arguments"])["command"] for call in calls)
    assert handoff["redaction"]["count"] == len(PLANTED) and "github-pat" in handoff["redaction"]["kinds"]
    plain = await api.prepare(thread_id, lift_token_cap=True)
    assert len(leaked(PLANTED, plain["text"])) == len(PLANTED) and "redaction" not in plain


async def test_the_budget_counts_the_stand_in(served):
    key = BY_KIND["rsa"].value
    handoff = await served.prepare(await served.thread(user(key), assistant("Noted.")), {"redact": True})
    assert handoff["items"][0]["tokens"] < count_tokens(key) / 4


async def test_a_context_hides_all_even_after_a_plain_one_was_cut(api):
    thread_id = await api.thread(*thread_items())
    for window in (6_000, 128_000):
        plain = await api.PrepareContext(thread_id=thread_id, target=TARGET | {"context_window": window})
        assert leaked(PLANTED, plain["payload"]) and bool(plain["layer"]) == (window == 6_000)
        target = REDACTED | {"context_window": window}
        first, again = [await api.PrepareContext(thread_id=thread_id, target=target) for _ in range(2)]
        assert leaked(PLANTED, first["payload"]) == [] and first["redaction"]["count"] == len(PLANTED)
        assert again["payload"] == first["payload"] and not again["compacted"]


async def test_a_password_that_is_named_later_is_hidden_in_earlier_items_and_in_a_stored_cut(served):
    thread_id = await served.thread(
        user(f"Try {PASSWORD.value}"), *(command(f"make {n}", FILLER * 60) for n in range(20)), assistant("Built.")
    )
    request = {"thread_id": thread_id, "target": REDACTED | {"context_window": 6_000}}
    assert PASSWORD.value in (await served.PrepareContext(**request))["payload"]
    told = await served.prepare(thread_id, {"redact": True}, user_text=PASSWORD.line)
    assert PASSWORD.value not in json.dumps(told) and "[REDACTED:password:" in told["redaction"]["user_text"]
    await served.Append(thread_id=thread_id, items=[command("cat db.yml", PASSWORD.line)])
    assert "Try [REDACTED:password:" in (await served.PrepareContext(**request))["payload"]


async def test_files_notes_prompts_and_tools_are_hidden(served):
    file, wide, note, system, tool, link, name = PLANTED[:7]
    files = [
        text_file(file.line.encode()),
        text_file(wide.line.encode("utf-16")),
        {"name": name.value, "media_type": "image/png", "url": f"https://files.example/a.png?key={link.value}"},
    ]
    thread_id = await served.thread(user("Use these.", attachments=files), assistant("Read."), project="shop")
    await served.AddEntry(project="shop", category="fact", title="The key", text=note.line)
    target = REDACTED | {"tool_definitions_json": json.dumps([{"name": "pay", "description": tool.line}])}
    for prepare in (served.PrepareHandoff, served.PrepareContext):
        payload = (await prepare(thread_id=thread_id, target=target, system=system.line, user_text="Go"))["payload"]
        assert leaked(PLANTED, payload) == [] and payload.count("[REDACTED:") >= 6
    found = await served.ThreadSearch(thread_id=thread_id, query="The key", redact=True)
    assert "[REDACTED:" in found["items"][0]["snippet"] and leaked(PLANTED, json.dumps(found)) == []


async def test_signed_thinking_that_holds_a_secret_is_dropped_and_named(served):
    def reply(thought, signature):
        thinking = {"type": "thinking", "thinking": thought, "signature": signature}
        return {"role": "assistant", "content": [thinking, {"type": "text", "text": "Yes."}]}

    ask = {"role": "user", "content": "Go on."}
    thread_id = await served.thread()
    request = {"thread_id": thread_id, "target": {"model": "claude-sonnet-4-5", "format": "anthropic", "redact": True}}
    await served.Append(thread_id=thread_id, items=[user("Start.")])
    await served.PrepareContext(**request)
    messages = [reply("harmless", "kept"), ask, reply(KEY.line, "dropped"), ask]
    await served.Append(thread_id=thread_id, messages_json=json.dumps(messages))
    context = await served.PrepareContext(**request)
    assert (
        '"kept"' in context["payload"] and "dropped" not in context["payload"] and KEY.value not in context["payload"]
    )
    assert "signed reasoning or state that holds a secret (1): #5" in context["not_carried"]


async def test_a_checkpoint_that_holds_a_secret_is_not_sent(served):
    thread_id = await served.thread(user(KEY.line), assistant("Noted."))
    target = {"model": "gpt-5.5", "format": "openai-responses"}
    output = [{"role": "user", "content": KEY.line}, {"type": "compaction", "encrypted_content": "opaque"}]
    identity = {"api": target["format"], "model": target["model"]}
    await served.SaveCheckpoint(thread_id=thread_id, identity=identity, output_json=json.dumps(output))
    assert (await served.PrepareContext(thread_id=thread_id, target=target, user_text="Go"))["checkpoint_id"]
    context = await served.PrepareContext(thread_id=thread_id, target=target | {"redact": True}, user_text="Go")
    assert KEY.value not in context["payload"] and "holds a secret, so it is not sent" in context["warnings"][-1]


async def test_slices_pages_and_the_record_are_cut_after_redaction(api):
    thread_id = await api.thread(*thread_items(), command("cat log", FILLER * 9_000 + KEY.line))
    last = (await api.GetThread(thread_id=thread_id))["thread"]["last_position"]
    read = [await api.ThreadRead(thread_id=thread_id, redact=True, limit=100, after_position=n) for n in (0, 100)]
    read.append(await api.ThreadRead(thread_id=thread_id, redact=True, item_id="work", max_chars_per_item=50_000))
    assert leaked(PLANTED, json.dumps(read)) == [] and all("[REDACTED:" in json.dumps(it) for it in read)
    large = {"thread_id": thread_id, "item_id": f"#{last}", "text_offset": len(FILLER) * 9_000}
    assert KEY.value in (await api.ThreadRead(**large))["items"][0]["text"]
    assert "[REDACTED:github-pat:" in (await api.ThreadRead(**large, redact=True))["items"][0]["text"]
    first = {"thread_id": thread_id, "item_id": "#1", "redact": True, "max_chars_per_item": 5}
    slices = [(await api.ThreadRead(**first, text_offset=n))["items"][0]["text"] for n in range(0, 55, 5)]
    assert "with [REDACTED:password:" in "".join(slices)


async def test_a_right_guess_is_answered_as_a_wrong_one(api):
    thread_id = await api.thread(*thread_items(PLANTED[::7]), project="shop")
    neighbour = await api.thread(user("Hello"), project="shop")
    wrong = await api.thread(*thread_items(made_up_secrets(2)[::7]), project="other")
    beside_wrong = await api.thread(user("Hello"), project="other")
    ways = [
        (thread_id, wrong, {}),
        (thread_id, wrong, {"exact": True}),
        (neighbour, beside_wrong, {"whole_project": True}),
    ]
    for guess in (text for it in PLANTED[::7] for text in (it.value, it.value[-14:], f"Step {it.value}")):
        for *homes, options in ways:
            found = [
                await api.ThreadSearch(thread_id=it, query=guess, redact=True, limit=50, **options) for it in homes
            ]
            first, second = (sorted((hit["position"], hit["matched"]) for hit in it["items"]) for it in found)
            assert first == second, guess
    assert (await api.ThreadSearch(thread_id=thread_id, query=KEY.value))["items"]
    for home, options in ((thread_id, {}), (neighbour, {"whole_project": True})):
        (hit, *_) = (await api.ThreadSearch(thread_id=home, query="shop Deploy", redact=True, **options))["items"]
        assert "Log in with [REDACTED:password:" in hit["snippet"]


async def test_the_tools_of_a_redacted_target_and_its_token_hide_secrets(served):
    thread_id = await served.thread(user(KEY.line), assistant("Noted."))
    token = (await served.prepare(thread_id, {"redact": True}, read_token_seconds=60))["read_token"]
    results = [
        await answer(served, thread_id, "thread_read", REDACTED, item_id="#1", redact=False),
        await answer(served, thread_id, "thread_search", REDACTED, query="think"),
        await answer(served, thread_id, "thread_read", secret=token, item_id="#1"),
        json.dumps(await served.ThreadRead(token, thread_id=thread_id)),
        json.dumps(await served.ThreadSearch(token, thread_id=thread_id, query="think")),
    ]
    assert all("[REDACTED:github-pat:" in it and KEY.value not in it for it in results)
    assert KEY.value in await answer(served, thread_id, "thread_read", item_id="#1")


async def test_a_server_can_redact_whatever_its_callers_ask(tmp_path):
    async with running(tmp_path / "db") as api:
        thread_id = await api.thread(*thread_items(), user("Ticket ACME-40412 uses sample-123456"), project="shop")
        await api.prepare(thread_id, request_id="plain")
    rules = RedactionSettings(always=True, patterns=(r"ACME-\d+", r"sample-\d+"), exceptions=("^sample-",))
    with fake_model() as model:
        summaries = SummarySettings(utility=model.endpoint(), background=False)
        async with running(tmp_path / "db", redaction=rules, summaries=summaries, knowledge=KnowledgeSettings()) as api:
            with fails("REQUEST_ID_REUSED"):
                await api.prepare(thread_id, request_id="plain")
            model.default = f"They used {KEY.value} and {PASSWORD.value}."
            await api.CompactThread(thread_id=thread_id, keep_recent_tokens=500)
            model.default = '{"entries": []}'
            await api.CurateEntries(thread_id=thread_id)
            (summary,) = (await api.ListSummaries(thread_id=thread_id))["summaries"]
            sent = [
                [request.body for request in model.requests],
                await api.prepare(thread_id, token_cap=3000),
                await api.PrepareContext(thread_id=thread_id, target=TARGET | {"context_window": 8000}),
                await api.ThreadRead(thread_id=thread_id),
                await api.ThreadRead(thread_id=thread_id, item_id=summary["summary_id"]),
                await api.ThreadSearch(thread_id=thread_id, query="They used"),
                await answer(api, thread_id, "thread_read", item_id="#2"),
            ]
    assert all("[REDACTED:" in json.dumps(it) for it in sent) and leaked(PLANTED, json.dumps(sent)) == []
    assert "Ticket [REDACTED:custom:" in sent[1]["text"] and "uses sample-123456" in sent[1]["text"]


async def test_a_compaction_can_be_redacted_on_request(tmp_path):
    with fake_model() as model:
        async with running(
            tmp_path / "db", summaries=SummarySettings(utility=model.endpoint(), background=False)
        ) as api:
            await api.CompactThread(thread_id=await api.thread(*thread_items()), keep_recent_tokens=0, redact=True)
    prompts = "".join(request.prompt for request in model.requests)
    assert "[REDACTED:jwt:" in prompts and leaked(PLANTED, prompts) == []
