"""The rules, and `redact` in `hand_off` and `fit`, on made-up histories and on real logs."""

import base64
import json
import random
import re
import uuid
from dataclasses import replace
from hashlib import sha1, sha256

import pytest

from handoff_service import HandoffError, RedactionRules, fit, hand_off
from handoff_service.core.thread.items import PRIVATE_KINDS
from handoff_service.core.thread.projection import item_text
from handoff_service.core.thread.redact import STAND_IN
from handoff_service.formats.wire import FORMATS
from handoff_service.library.arguments import read_history
from handoff_service.redaction.redactor import Redactor, learning
from handoff_service.redaction.scanner import scanner_for
from tests.support import needs
from tests.support.secrets import leaked, made_up_secrets

PLANTED = made_up_secrets(4)
KEY = PLANTED[0]
TARGET = {"model": "gpt-4o", "to": "openai-chat"}


def sent(text, redact=True):
    return fit([{"role": "user", "content": text}], **TARGET, redact=redact).payload["messages"][0]["content"]


def test_each_kind_is_hidden_as_text_as_json_and_as_json_that_a_tool_printed():
    for secret in (it for seed in range(5) for it in made_up_secrets(seed)):
        redactor, quoted = Redactor(scanner_for()), json.dumps({"out": f"a\n{secret.line}\nb"}, indent=1)
        results = [redactor.text(secret.line), redactor.text(quoted), redactor.json_text(quoted)]
        assert not any(map(secret.shows_in, results)), secret.kind
        assert redactor.text(results[0]) == results[0], secret.kind
        assert json.loads(results[2]) == {"out": f"a\n{results[0]}\nb"} and results[2].startswith('{\n "out"')


def test_only_the_secret_goes_and_its_stand_in_recurs():
    password = next(it.value for it in PLANTED if it.kind == "postgres-url")
    first, second = sent(f"Try {password}.\npostgres://shop:{password}@db/shop").split("\n")
    stand_in = STAND_IN.search(first)[0]
    assert (first, second) == (f"Try {stand_in}.", f"postgres://shop:{stand_in}@db/shop")
    assert stand_in.startswith("[REDACTED:url-password:") and sent(second) == second


def test_hashes_ids_code_and_placeholders_stay():
    commit, digest, name = sha1(b"a").hexdigest(), sha256(b"a").hexdigest(), uuid.UUID(int=2**127 // 7)
    text = f"""commit {commit}\nsha256:{digest}\n{{"id": "{name}", "key": "{name}", "token": "{commit}"}}
        password = get_password(user)\napi_key: os.environ["API_KEY"]\nOPENAI_API_KEY=$OPENAI_API_KEY
        Authorization: Bearer <token>\nAPI_KEY=your-api-key-here\nssh -p 2222 host\npassword: string;"""
    assert sent(text) == text


def test_a_result_that_is_sent_as_json_stays_valid():
    call, result = {"name": "look", "args": {}}, {"name": "look", "response": {"password": 48151623, "size": 1234567.5}}
    turns = [("user", {"text": "Go"}), ("model", {"functionCall": call}), ("user", {"functionResponse": result})]
    history = [{"role": role, "parts": [part]} for role, part in turns]
    *_, last = fit(history, model="gemini-2.5-pro", to="gemini", redact=True).payload["contents"]
    response = last["parts"][0]["functionResponse"]["response"]
    assert STAND_IN.fullmatch(response["password"]) and response["size"] == 1234567.5


def test_patterns_and_exceptions():
    rules = RedactionRules(patterns=[r"pin (\d{4})"], exceptions=["^sk-ant-"])
    assert re.fullmatch(rf"pin \[REDACTED:custom:\w+\] {KEY.value}", sent(f"pin 4417 {KEY.value}", rules))
    for wrong in ("yes", RedactionRules(patterns="pin"), RedactionRules(patterns=["(?<=a)b"])):
        with pytest.raises(HandoffError, match=r"redact|Rules"):
            sent("Hello", wrong)


def test_many_different_secrets_are_all_learnt():
    values = [f"pw{n}x{sha1(str(n).encode()).hexdigest()[:8]}Q" for n in range(2_000)]
    text = "\n".join([*values, *(f"DB_PASSWORD={value}" for value in values)])
    hidden, _ = learning(Redactor(scanner_for()), lambda redactor: redactor.text(text))
    assert len(STAND_IN.findall(hidden)) == 4_000


@pytest.mark.parametrize("to", FORMATS)
def test_a_request_that_fits_is_redacted_in_every_part(to):
    thought, text, cited, call, result, file, system, tool, said = (it.line for it in PLANTED[:9])
    document = {"type": "base64", "media_type": "text/plain", "data": base64.b64encode(file.encode()).decode()}
    reply = [
        {"type": "thinking", "thinking": thought, "signature": "c2lnbmVk"},
        {"type": "text", "text": text, "citations": [{"type": "char_location", "cited_text": cited}]},
        {"type": "tool_use", "id": "t1", "name": "run", "input": {"command": call}},
    ]
    body = {
        "system": system,
        "tools": [{"name": "run", "description": tool, "input_schema": {"type": "object"}}],
        "messages": [
            {"role": "user", "content": [{"type": "document", "source": document}, {"type": "text", "text": "Go"}]},
            {"role": "assistant", "content": reply},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": result}]},
        ],
    }
    options = {"model": "claude-sonnet-4-5", "to": to, "user_text": said, "redact": True}
    context, handoff = fit(body, **options), hand_off(body, tools="native", **options)
    for view in (context, handoff):
        payload = json.dumps(view.payload)
        assert leaked(PLANTED, payload) == [] and document["data"] not in payload and "c2lnbmVk" not in payload
        assert view.redaction.count >= 7 and "anthropic-api-key" in view.redaction.kinds
    assert context.changed and "signed reasoning or state that holds a secret (1): #3" in context.not_carried
    assert fit(body, **options | {"redact": False}).redaction is None


def planted_in(path):
    """The log as chat messages, with each secret on a line of its own somewhere in them."""
    rng, items = random.Random(path.name), [it for it in read_history(path)[0] if it.kind not in PRIVATE_KINDS][:150]
    for secret in PLANTED:
        n = rng.randrange(len(items))
        field = "output" if items[n].call else "text"
        lines = getattr(items[n], field).split("\n")
        lines.insert(rng.choice((0, len(lines))), secret.line)
        items[n] = replace(items[n], **{field: "\n".join(lines)})
    messages = []
    for n, item in enumerate(items):
        if item.call:
            call = {"id": f"c{n}", "type": "function", "function": {"name": "run", "arguments": item.call.arguments}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": item.output})
        elif item.text:
            messages.append({"role": "user" if n % 2 else "assistant", "content": item.text})
    return messages


@pytest.mark.parametrize("folder", ["claude-code", "codex", "opencode", "pi"])
async def test_secrets_planted_in_a_real_log_are_hidden_on_each_path(folder, api):
    history = planted_in(max(needs.shared(f"logs/{folder}").iterdir(), key=lambda path: path.stat().st_size))
    assert len(leaked(PLANTED, json.dumps(history))) == len(PLANTED)
    handoff = hand_off(history, **TARGET, token_cap=4_000, redact=True)
    context = fit(history, **TARGET, context_window=16_000, redact=True)
    thread_id, target = (await api.import_log(history))["thread_id"], {"redact": True, "context_window": 32_000}
    results = [handoff.payload, handoff.read(), handoff.read("work"), context.payload, context.read()]
    results += [context.answer("thread_search", {"query": word}) for word in ("think", "password", "export")]
    results += [
        await api.prepare(thread_id, target),
        await api.PrepareContext(thread_id=thread_id, target={"model": "gpt-4o", "format": "anthropic"} | target),
        await api.ThreadSearch(thread_id=thread_id, query="think", redact=True, limit=50),
    ]
    for after in (0, 100):
        page = {"limit": 100, "max_chars_per_item": 50_000, "after_position": after}
        results.append(await api.ThreadRead(thread_id=thread_id, redact=True, **page))
    assert leaked(PLANTED, json.dumps(results)) == []


def test_under_one_line_in_2000_of_the_real_logs_changes():
    redactor, lines, changed = Redactor(scanner_for()), 0, 0
    for path in needs.shared("logs").glob("*/*.json*"):
        text = "\n".join(map(item_text, read_history(path)[0]))
        kept = set(learning(redactor, lambda it, text=text: it.text(text))[0].split("\n"))
        lines += text.count("\n")
        changed += sum(line not in kept for line in text.split("\n"))
    assert lines > 100_000 and changed < lines / 2_000
