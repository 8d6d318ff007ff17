"""Redacting before storing, taking a redacted handoff back, and finding a secret's other holders."""

import base64
import json

import pytest

from handoff_service.config.context import ContextSettings
from handoff_service.config.redaction import RedactionSettings
from handoff_service.core.thread.redact import STAND_IN
from tests.agents.test_unnest import answered, noise, said, used
from tests.support.fake_model import Raw, fake_model
from tests.support.secrets import leaked, made_up_secrets
from tests.support.service import assistant, command, fails, running, user

PLANTED = made_up_secrets(5)
KEY = PLANTED[0]
PASSWORD = next(it for it in PLANTED if it.kind == "env-password")
LINES = "\n".join(it.line for it in PLANTED)
HISTORY = [
    said("system", KEY.line),
    said("user", f"{PASSWORD.value} is the way in."),
    *used(1, f"{LINES}\n{noise(1)}\n{LINES}"),
    *used(2, PASSWORD.line),
    said("assistant", f"Use {KEY.value}."),
]
GPT = {"model": "gpt-5", "format": "openai-responses"}
CLAUDE = {"model": "claude-sonnet-4-6", "format": "anthropic"}
# Ciphertext may by chance hold the shape of a key.
COMPACTION = {"type": "compaction", "encrypted_content": f"{'A' * 400}-{made_up_secrets(6)[3].value}"}
WITH_A_SECRET = [
    (GPT, [said("user", KEY.line), COMPACTION]),
    (CLAUDE, [{"type": "compaction", "content": KEY.line, "signature": "OPAQUE"}]),
]


@pytest.fixture
async def hiding(tmp_path):
    """A server that redacts before storing."""
    async with running(tmp_path / "hiding.db", redaction=RedactionSettings(before_storing=True)) as api:
        yield api


def stored_in(tmp_path):
    return b"".join(path.read_bytes() for path in tmp_path.glob("hiding.db*")).decode("latin-1")


@pytest.mark.parametrize("mode", ["TOOL_MODE_TEXT", "TOOL_MODE_NATIVE"])
@pytest.mark.parametrize("format", ["anthropic", "text"])
async def test_a_redacted_handoff_continues_its_thread(api, format, mode):
    thread = (await api.import_log(HISTORY))["thread_id"]
    target = {"format": format, "tool_mode": mode, "redact": True}
    handoff = await api.prepare(thread, target, user_text="Next.", token_cap=1500)
    forged = STAND_IN.sub("[REDACTED:password:000]", handoff["text"])
    assert (await api.import_log(answered(json.loads(forged), "Forged.")))["thread_id"] != thread
    assert (await api.import_log(answered(handoff["payload"], "Done.")))["thread_id"] == thread
    texts = await api.texts(thread)
    # A system prompt that has a field of its own is outside the handoff, so a redacted one comes back as a message.
    prompt = [f"it is {STAND_IN.search(handoff['text'])[0]}, I think"] if format == "anthropic" else []
    assert texts[5:] == [*prompt, "Next.", "Done."]


async def test_a_secret_that_is_named_after_the_handoff_does_not_disprove_it(api):
    thread = await api.thread(user(f"{PASSWORD.value} and {KEY.value}"), assistant("Noted."))
    handoff = await api.prepare(thread, {"redact": True}, user_text="Next.")
    await api.Append(thread_id=thread, items=[command("cat .env", PASSWORD.line)])
    assert (await api.import_log(answered(handoff["payload"], "Done.")))["thread_id"] == thread


async def test_redacting_before_storing_leaves_no_secret_in_the_database(tmp_path):
    file = {"name": "a.env", "media_type": "text/plain", "data": base64.b64encode(LINES.encode()).decode()}
    items = [user("See", attachments=[file]), user("Again", attachments=[file]), command("env", LINES)]
    async with running(tmp_path / "plain") as api:
        plain = await api.thread(*items, title=KEY.value[:60])
        await api.prepare(plain, request_id="saved")
        export = await api.export(plain)
    async with running(tmp_path / "hidden.db", redaction=RedactionSettings(before_storing=True)) as api:
        threads = [await api.thread(*items), *[(await api.import_log(it))["thread_id"] for it in (HISTORY, export)]]
        call, result = used(3, KEY.line)
        for message in (call, result):
            await api.Append(thread_id=threads[0], messages_json=json.dumps([message]))
        assert (await api.import_log(HISTORY))["added_items"] == 0
        for thread in threads:
            assert "[REDACTED:jwt:" in json.dumps(await api.ListItems(thread_id=thread))
        stored = b"".join(path.read_bytes() for path in tmp_path.glob("hidden.db*")).decode("latin-1")
    assert "[REDACTED:jwt:" in stored and leaked(PLANTED, stored) == []


async def test_a_new_threads_title_and_a_forks_are_redacted_before_storing(hiding, tmp_path):
    asked = {"title": f"Rotate {KEY.value} today", "request_id": "a"}
    made = await hiding.CreateThread(**asked)
    forked = await hiding.ForkThread(thread_id=made["thread"]["thread_id"], **asked | {"request_id": "b"})
    for response in (made, forked):
        assert STAND_IN.sub("*", response["thread"]["title"]) == "Rotate * today"
    assert await hiding.CreateThread(**asked) == made
    assert leaked([KEY], stored_in(tmp_path)) == []


@pytest.mark.parametrize("is_export", [False, True])
async def test_an_imports_title_loses_a_password_that_only_its_items_name(api, hiding, tmp_path, is_export):
    content = await api.export((await api.import_log(HISTORY))["thread_id"]) if is_export else HISTORY
    for _ in range(2):
        imported = await hiding.import_log(content, title=f"Try {PASSWORD.value} first")
        assert imported["warnings"] == []
    title = (await hiding.GetThread(thread_id=imported["thread_id"]))["thread"]["title"]
    assert STAND_IN.sub("*", title) == "Try * first"
    assert leaked([PASSWORD], stored_in(tmp_path)) == []


async def save_checkpoint(api, thread, target, output):
    identity = {"api": target["format"], "model": target["model"]}
    await api.SaveCheckpoint(thread_id=thread, identity=identity, output_json=json.dumps(output))


@pytest.mark.parametrize(("target", "output"), WITH_A_SECRET)
async def test_a_checkpoint_that_holds_a_secret_is_not_saved(hiding, tmp_path, target, output):
    thread = await hiding.thread(user("Hello"), assistant("Noted."))
    with fails("INVALID_ARGUMENT", "holds a secret"):
        await save_checkpoint(hiding, thread, target, output)
    assert (await hiding.ListCheckpoints(thread_id=thread))["checkpoints"] == []
    assert leaked([KEY], stored_in(tmp_path)) == []


async def test_a_checkpoint_that_comes_back_with_a_secret_is_not_stored(tmp_path):
    with fake_model() as model:
        model.default = Raw(json.dumps({"output": [said("user", KEY.line), COMPACTION]}), "application/json")
        context, redaction = ContextSettings(compact=model.endpoint()), RedactionSettings(before_storing=True)
        async with running(tmp_path / "hiding.db", context=context, redaction=redaction) as api:
            thread = await api.thread(user("Hello"), assistant("Noted."))
            request = {"thread_id": thread, "target": GPT, "base_url": model.endpoint().base_url}
            with fails("INVALID_ARGUMENT", "holds a secret"):
                await api.CreateCheckpoint(request=request)
            assert leaked([KEY], stored_in(tmp_path)) == []


@pytest.mark.parametrize(("target", "output"), WITH_A_SECRET)
async def test_a_restore_leaves_out_a_checkpoint_that_holds_a_secret(api, hiding, tmp_path, target, output):
    await save_checkpoint(api, thread := await api.thread(user("Hello"), assistant("Noted.")), target, output)
    await hiding.import_log(await api.export(thread))
    context = await hiding.PrepareContext(thread_id=thread, target=target, user_text="Go")
    assert not context["checkpoint_id"] and "Noted." in context["payload"]
    assert leaked([KEY], stored_in(tmp_path)) == []


@pytest.mark.parametrize("is_restored", [False, True])
async def test_a_checkpoint_without_a_secret_is_stored_unchanged(api, hiding, is_restored):
    first = api if is_restored else hiding
    await save_checkpoint(first, thread := await first.thread(user("Hello"), assistant("Noted.")), GPT, [COMPACTION])
    if is_restored:
        await hiding.import_log(await api.export(thread))
    context = await hiding.PrepareContext(thread_id=thread, target=GPT, user_text="Go")
    assert json.loads(context["payload"])["input"][0] == COMPACTION


async def test_erasing_names_the_other_holders_of_a_password(api):
    thread = await api.thread(user("DB_PASSWORD=tea#Scone!pot"), assistant("Use tea#Scone!pot there."))
    erased = await api.EraseItem(thread_id=thread, item_id="#1")
    assert [place["position"] for place in erased["other_items"]] == [2]
