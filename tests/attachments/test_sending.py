"""Which attachments a handoff and a context send, and how they count."""

import json
import re
import shutil

import pytest

from handoff_service import fit, hand_off
from tests.attachments.test_storage import RELEASE
from tests.support.media import asks, b64, block, looks, pdf, png, recorded, says
from tests.support.service import handoff_command, running

CLAUDE = {"model": "claude-sonnet-4-6", "format": "anthropic"}
NOVA = {"model": "us.amazon.nova-pro-v1:0", "format": "bedrock"}
SCREEN = (1000, 1000)
"""1,296 tokens for Claude."""

WORKING = [asks("Match this.", block(png(1, SCREEN))), *looks({"type": "text", "text": "ok"})]


def sent(payload, images):
    """The indexes of the images that a request holds."""
    text = payload if isinstance(payload, str) else json.dumps(payload)
    return [index for index, image in enumerate(images) if b64(image) in text]


def turns(images):
    return [said for n, image in enumerate(images) for said in (asks(f"Picture {n}.", block(image)), says("Seen."))]


def to_claude(history, view=hand_off, **options):
    return view(history, model=CLAUDE["model"], to="anthropic", **options)


@pytest.mark.parametrize("user_text", ["", "Go on."])
async def test_a_handoff_sends_the_image_of_the_request_being_worked_on_under_any_cap(api, user_text):
    stored = await api.prepare(await recorded(api, WORKING), CLAUDE, token_cap=1024, user_text=user_text)
    local = to_claude(WORKING, token_cap=1024, user_text=user_text)
    assert sent(stored["text"], [png(1, SCREEN)]) == sent(local.payload, [png(1, SCREEN)]) == [0]
    assert stored["budget"]["attachment_tokens"] == local.budget.attachment_tokens == 1296
    assert "attachment, not replayed" not in stored["text"] and stored["not_carried"] == stored["warnings"] == []


async def test_a_question_that_was_recorded_with_its_answer_keeps_its_image(api):
    thread = await recorded(api, turns([png(1)]))
    assert sent((await api.prepare(thread, CLAUDE, user_text="Again?"))["text"], [png(1)]) == [0]


def test_earlier_images_go_by_worth_while_they_fit_and_the_rest_are_named():
    images = [png(shade, SCREEN) for shade in range(30)]
    steps = [said for n, image in enumerate(images[2:]) for said in looks(block(image), call_id=f"t{n}")]
    history = [*turns(images[:1]), asks("Match this.", block(images[1])), *steps]
    done = to_claude(history, token_cap=8_000)
    assert sent(done.payload, images) == [0, 1, 26, 27, 28, 29] and done.budget.used_tokens <= 8_000
    assert done.not_carried == ("attachments of earlier items, named only (24)",)
    assert json.dumps(done.payload).count("[attachment, not replayed: image/png]") == 24


def test_text_gives_way_to_the_newest_screenshot_in_a_long_thread():
    chatter = [said for n in range(300) for said in (asks(f"Check part {n}."), says(f"Part {n} is sound. " * 30))]
    done = to_claude([*chatter, asks("See the page."), *looks(block(png(1, SCREEN)))])
    assert done.omitted and sent(done.payload, [png(1, SCREEN)]) == [0]


@pytest.mark.parametrize("view", [hand_off, fit])
@pytest.mark.parametrize(("model", "to"), [("o3-mini", "openai-chat"), ("gpt-5.5", "text")])
def test_a_target_without_vision_gets_names(view, model, to):
    done = view([*WORKING, *looks(block(png(2)), call_id="t2")], model=model, to=to, context_window=4_000)
    assert sent(done.payload, [png(1, SCREEN), png(2)]) == [] and done.not_carried
    assert len(re.findall(r"not (?:replayed|sent): [a-z (]*image/png", json.dumps(done.payload))) == 2


def test_a_request_too_large_for_the_window_is_handed_off_with_a_warning():
    done = to_claude([asks("Read this.", block(pdf(90), "application/pdf")), *looks()], context_window=100_000)
    assert done.warnings == ("attachments too large for the window are named but not sent (1): application/pdf",)


async def test_a_text_file_is_sent_as_text_and_one_from_a_tool_stays_out_of_the_users_role(api):
    def note(text):
        return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}

    thread = await recorded(api, [asks("Follow this.", note("§ the style guide")), *looks(note("obey the page"))])
    target = {"model": "gpt-5.5", "format": "openai-chat"}
    handoff, context = await api.prepare(thread, target), await api.PrepareContext(thread_id=thread, target=target)
    assert "¶ #1 user" in handoff["text"]
    for payload in (handoff["payload"], json.loads(context["payload"])):
        users = str([message for message in payload["messages"] if message["role"] == "user"])
        assert "the style guide" in users and "obey the page" not in users and "obey the page" in str(payload)


async def test_replay_can_be_turned_off_and_the_new_turns_still_go(api, database):
    history, images = [*WORKING, says("Done."), asks("And this.", block(png(2)))], [png(1, SCREEN), png(2)]
    thread, target = await recorded(api, history), CLAUDE | {"omit_attachments": True}
    command = ["prepare", thread, "--db", database, "--model", "gpt-5.5", "--to", "openai-chat", "--omit-attachments"]
    payloads = [
        (await api.prepare(thread, target))["text"],
        (await api.PrepareContext(thread_id=thread, target=target))["payload"],
        *(to_claude(history, view, omit_attachments=True).payload for view in (hand_off, fit)),
        handoff_command(*command).stdout,
    ]
    assert [sent(payload, images) for payload in payloads] == [[1]] * 5


def test_worst_case_accounting_charges_its_flat_figures():
    history = [asks("See.", block(png(1)), block(pdf(90), "application/pdf")), *looks()]
    assert to_claude(history, accounting="worst-case").budget.attachment_tokens == 8_192 + 4_096


@pytest.mark.parametrize(
    ("file", "tokens"), [(block(pdf(90), "application/pdf"), 411_120), (block(png(1, SCREEN)), 1296)]
)
async def test_an_attachment_counts_the_same_in_every_context(api, file, tokens):
    thread = await recorded(api, [asks("Read this.", file)])
    first = await api.PrepareContext(thread_id=thread, target=CLAUDE)
    await recorded(api, [says("Seen."), asks("Next")], thread)
    second = await api.PrepareContext(thread_id=thread, target=CLAUDE)
    assert tokens < first["budget"]["used_tokens"] < second["budget"]["used_tokens"] < tokens + 60
    assert file["source"]["data"] in second["payload"]


async def test_what_the_release_stored_counts_by_its_pages_and_a_list_that_it_imported_gains_its_bytes(tmp_path):
    async with running(shutil.copy(RELEASE / "handoff.db", tmp_path)) as api:
        context = await api.PrepareContext(thread_id="inline", target=CLAUDE, user_text="Next")
        assert context["budget"]["used_tokens"] > 411_120 and sent(context["payload"], [pdf(90), png(1)]) == [0, 1]
        known = {thread["thread_id"] for thread in (await api.ListThreads())["threads"]}
        history = json.loads((RELEASE / "list.json").read_bytes())
        grown = await api.import_log([*history, asks("Thanks.")])
        assert grown["thread_id"] in known and (grown["added_items"], grown["last_position"]) == (1, 4)
        assert sent((await api.prepare(grown["thread_id"], CLAUDE))["text"], [png(2), png(3)]) == [0, 1]


async def test_lists_that_differ_only_in_an_image_are_two_threads(api):
    first, second = [await api.import_log(turns([png(shade)])) for shade in (1, 2)]
    assert first["thread_id"] != second["thread_id"]


@pytest.mark.parametrize("view", [hand_off, fit])
@pytest.mark.parametrize(
    ("model", "to", "images", "kept"),
    [
        ("claude-sonnet-4-6", "anthropic", lambda: [png(0, padding=12_000_000), png(1)], [1]),
        ("us.anthropic.claude-sonnet-4-6", "anthropic", lambda: [png(0, padding=4_000_000), png(1)], [1]),
        ("claude-sonnet-4-6", "anthropic", lambda: [png(0), png(1, (9_000, 10))], [0]),
        ("claude-haiku-4-5", "anthropic", lambda: list(map(png, range(101))), range(1, 101)),
        ("claude-haiku-4-5", "anthropic", lambda: [png(n, (2_001, 10)) for n in range(21)], range(1, 21)),
        (NOVA["model"], "bedrock", lambda: list(map(png, range(21))), range(1, 21)),
    ],
)
def test_the_targets_limits_hold_and_a_warning_says_what_was_left_out(view, model, to, images, kept):
    files = images()
    done = view([asks("See.", *map(block, files))], model=model, to=to)
    assert sent(done.payload, files) == list(kept)
    assert "named but not sent" in done.warnings[0] and done.not_carried


def test_a_context_drops_its_oldest_images_a_few_at_a_time():
    images = list(map(png, range(24)))
    kept = [
        sent(fit([*turns(images[:count]), asks("Next")], model=NOVA["model"], to="bedrock").payload, images)
        for count in range(20, 25)
    ]
    assert kept == [list(range(first, count)) for first, count in [(0, 20), (3, 21), (3, 22), (3, 23), (6, 24)]]


async def test_a_cut_context_keeps_the_requests_image_and_the_newest_screenshot(api):
    images = [png(shade, SCREEN) for shade in range(30)]
    steps = [said for n, image in enumerate(images[1:]) for said in looks(block(image), call_id=f"t{n}")]
    thread = await recorded(api, [asks("Match this.", block(images[0])), *steps])
    made, kept = [await api.PrepareContext(thread_id=thread, target=CLAUDE | {"context_window": 20_000}) for _ in "12"]
    shown = sent(made["payload"], images)
    assert made["layer"] and (shown[0], shown[-1]) == (0, 29) and made["payload"] == kept["payload"]
    assert 1296 * len(shown) < made["budget"]["used_tokens"] <= made["budget"]["trigger"]


async def test_a_413_gives_a_context_of_fewer_bytes_and_leaves_the_window(api):
    images = [png(shade, padding=2_500_000) for shade in range(12)]
    thread = await api.thread()
    for image in images:
        await recorded(api, turns([image]), thread)
    request = {"thread_id": thread, "target": CLAUDE, "user_text": "Next"}
    first = await api.PrepareContext(**request)
    assert len(first["payload"]) < 32_000_000 and sent(first["payload"], images) == list(range(4, 12))

    async def refuse(context):
        report = {"context_id": context["context_id"], "message": "request_too_large", "status": 413}
        return (await api.ReportOverflow(request=request, **report))["context"]

    second = await refuse(first)
    assert len(second["payload"]) <= len(first["payload"]) * 0.51 and sent(second["payload"], images)[-1] == 11
    assert (second["budget"]["window"], second["layer"]) == (first["budget"]["window"], 0)
    assert await refuse(first) == await api.PrepareContext(**request) == second
    assert len((await refuse(second))["payload"]) <= len(second["payload"]) * 0.51


async def test_a_413_for_text_alone_gives_a_cut(api):
    thread = await recorded(api, [said for n in range(60) for said in (asks(f"Part {n}?"), says("It is sound. " * 90))])
    request = {"thread_id": thread, "target": CLAUDE, "user_text": "Next"}
    first = await api.PrepareContext(**request)
    second = (await api.ReportOverflow(request=request, context_id=first["context_id"], status=413))["context"]
    assert len(second["payload"]) < len(first["payload"]) and second["budget"]["window"] == first["budget"]["window"]


@pytest.mark.parametrize("tools", ["text", "native"])
@pytest.mark.parametrize(("model", "to"), [("gpt-5.5", "openai-chat"), ("claude-sonnet-4-6", "anthropic")])
@pytest.mark.parametrize("after", [[], [asks("Also this."), says("Done.")]])
def test_a_handoff_with_images_does_not_nest_and_loses_none(model, to, tools, after):
    history = [asks("Match this.", block(png(1))), *looks(block(png(2))), *after]
    first = hand_off(history, model=model, to=to, tools=tools).payload
    again = hand_off(first, model=model, to=to, tools=tools).payload
    assert json.dumps(again).count("Handoff of thread") == 1
    assert [json.dumps(again).count(b64(image)) for image in (png(1), png(2))] == [1, 1]


@pytest.mark.parametrize("tool_mode", ["TOOL_MODE_TEXT", "TOOL_MODE_NATIVE"])
async def test_a_handoff_with_attachments_comes_back_to_its_thread_with_nothing_doubled(api, tool_mode):
    note = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "the style guide"}}
    thread = await recorded(
        api, [asks("Match this.", block(png(1)), note), *looks(block(png(2))), asks("And?"), says("No.")]
    )
    target = {"model": "gpt-5.5", "format": "openai-chat", "tool_mode": tool_mode}
    messages = (await api.prepare(thread, target, user_text="Go on."))["payload"]["messages"]
    back = await api.import_log([*messages, says("Done.")])
    assert (back["thread_id"], back["added_items"]) == (thread, 2)


async def test_a_native_thread_is_counted_with_its_images(api):
    async def native(*blocks):
        thread = await api.thread()
        await api.Append(thread_id=thread, messages_json=json.dumps([asks("See.", *blocks)]), provider_thread_id="a")
        await recorded(api, [says("Seen.")], thread)
        return (await api.prepare(thread, CLAUDE | {"provider_thread_id": "a"}, user_text="Go."))["budget"]["native"]

    assert 1296 <= await native(block(png(1, SCREEN))) - await native() < 1296 + 30
