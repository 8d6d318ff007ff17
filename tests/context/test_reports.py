import json

import pytest

from handoff_service.core.context.calibration import Sample, calibrate
from tests.context.talk import CLAUDE, TASK, asking, call, context, long_talk, opened
from tests.support.service import fails, running, user

WIDE = {"context_window": 100_000}
NO_NUMBERS = "Your input exceeds the context window of this model."
STATED = "request (14000 tokens) exceeds the available context size (6000 tokens), try increasing it"


async def report(api, made, **fields):
    return await api.ReportUsage(thread_id=made["thread_id"], context_id=made["context_id"], **fields)


async def overflow(api, made, message, target=WIDE, **fields):
    request = asking(made["thread_id"], target)
    return await api.ReportOverflow(request=request, context_id=made["context_id"], message=message, **fields)


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 900, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 800}},
        {"input_tokens": 900, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 800}},
        {"usage": {"input_tokens": 100, "cache_read_input_tokens": 500, "cache_creation_input_tokens": 300}},
        {"usageMetadata": {"promptTokenCount": 900, "cachedContentTokenCount": 800, "totalTokenCount": 950}},
        {"inputTokens": 100, "cacheReadInputTokens": 500, "cacheWriteInputTokens": 300},
    ],
)
async def test_each_providers_usage_corrects_the_next_estimate(api, usage):
    made = await context(api, await api.thread(user(TASK)))
    assert (await report(api, made, usage_json=json.dumps(usage)))["reported_tokens"] == 900
    assert (await context(api, made["thread_id"]))["budget"]["used_tokens"] == 900
    assert (await context(api, made["thread_id"], CLAUDE))["budget"]["used_tokens"] < 100


@pytest.mark.both_stores
async def test_unseen_tools_and_a_denser_tokenizer_are_learnt_so_nothing_overflows(api):
    thread, cuts = await api.thread(user(TASK)), 0
    for n in range(25):
        made = await context(api, thread)
        counted = round(made["budget"]["estimated_tokens"] * 1.4) + 2_000
        assert counted <= made["budget"]["trigger"] + 5
        learnt = (await report(api, made, input_tokens=counted))["calibration"]
        cuts += made["compacted"]
        await api.Append(thread_id=thread, items=[call(n, 320)])
    assert cuts >= 2 and learnt == pytest.approx({"scale": 1.4, "overhead_tokens": 2_000}, rel=0.01)


def test_a_server_that_cuts_prompts_in_silence_cannot_talk_the_estimate_down():
    assert calibrate([Sample("a", 2_000, 2_000), Sample("b", 20_000, 2_048)], 1.0).corrected(20_000) == 15_000


async def test_a_report_can_be_repeated_or_corrected(api):
    made = await context(api, await api.thread(user(TASK)))
    assert await report(api, made, input_tokens=5_000) == await report(api, made, input_tokens=5_000)
    await report(api, made, input_tokens=50)
    assert (await context(api, made["thread_id"]))["budget"]["used_tokens"] == 50


async def test_bad_reports_are_refused(api):
    made, other = await context(api, await api.thread(user(TASK))), await api.thread(user(TASK))
    for fields, match in [({"input_tokens": 900_000}, "not a sum"), ({"usage_json": "[1]"}, "no count")]:
        with fails("INVALID_ARGUMENT", match):
            await report(api, made, **fields)
    for changed in ({"thread_id": other}, {"context_id": "nonsense"}):
        with fails("INVALID_ARGUMENT", "not from this thread"):
            await report(api, made | changed)
    with fails("INVALID_ARGUMENT", "another model"):
        await overflow(api, made, STATED, CLAUDE)


async def test_an_overflow_lowers_the_window_until_the_configured_one_changes(api):
    made = await context(api, await api.thread(*long_talk()), WIDE)
    retry = opened((await overflow(api, made, STATED, status=400))["context"])
    assert (retry["budget"]["window"], retry["budget"]["window_source"]) == (6_000, "WINDOW_SOURCE_REPORTED")
    assert retry["budget"]["used_tokens"] < 3_000 and TASK in retry["text"] and "Question 29?" in retry["text"]
    await report(api, retry)
    assert (await context(api, made["thread_id"], WIDE))["budget"]["window"] == 6_000
    assert (await context(api, made["thread_id"], {"context_window": 50_000}))["budget"]["window"] == 50_000


async def test_the_least_layer_outlives_a_restart_and_ends_with_a_success(database):
    async with running(database) as api:
        made = await context(api, thread := await api.thread(*long_talk()), WIDE)
        retry = (await overflow(api, made, NO_NUMBERS))["context"]
        assert retry["layer"] >= 1 and retry["budget"]["used_tokens"] <= made["budget"]["used_tokens"] / 2
    async with running(database) as api:
        await report(api, made)
        assert (await context(api, thread, {"context_window": 90_000}))["layer"] >= 1
        await report(api, retry)
        assert (await context(api, thread, {"context_window": 80_000}))["layer"] == 0
        assert (await context(api, thread, WIDE))["text"] == retry["payload"]


@pytest.mark.both_stores
async def test_a_second_overflow_fails_and_a_repeated_report_does_not(api):
    made = await context(api, thread := await api.thread(*long_talk()), WIDE)
    retry = (await overflow(api, made, NO_NUMBERS, request_id="a"))["context"]
    assert (await overflow(api, made, NO_NUMBERS, request_id="a"))["context"]["payload"] == retry["payload"]
    for _ in range(2):
        with fails("OVERFLOW_REPEATED", "real window"):
            await overflow(api, retry, NO_NUMBERS, request_id="b")
    await api.Append(thread_id=thread, items=[call(99)])
    later = await context(api, thread, WIDE)
    assert (await overflow(api, later, NO_NUMBERS))["context"]["layer"] > later["layer"] > retry["layer"]


async def test_an_overflow_with_nothing_to_cut_names_what_is_left(api):
    with fails("CONTEXT_TOO_LARGE", "provider refused .* fit the window of 100,000 .*the new user message"):
        await overflow(api, await context(api, await api.thread(user(TASK)), WIDE), NO_NUMBERS)


async def test_one_context_reported_twice_is_not_said_to_have_been_cut(api):
    made = await context(api, thread := await api.thread(*long_talk()), WIDE)
    retry = (await overflow(api, made, NO_NUMBERS))["context"]
    with fails("OVERFLOW_REPEATED", "reported already"):
        await overflow(api, made, NO_NUMBERS)
    assert (await context(api, thread, WIDE))["text"] == retry["payload"]
    with fails("OVERFLOW_REPEATED", "after it was cut"):
        await overflow(api, retry, NO_NUMBERS)


@pytest.mark.parametrize("usage", [{"input_tokens": 22_000}, {}])
async def test_a_stated_window_names_its_source_and_ends_when_more_is_accepted(api, usage):
    made = await context(api, thread := await api.thread(*long_talk()), WIDE)
    with fails("CONTEXT_TOO_LARGE", "window of 20 .stated in a reported overflow error"):
        await overflow(api, made, "prompt is too long: 14000 tokens > 20 maximum")
    await report(api, made, **usage)
    after = await context(api, thread, WIDE)
    assert after["budget"]["window"] == 100_000 and after["budget"]["trigger"] > 10_000


async def test_repeating_a_report_from_before_the_overflow_leaves_the_stated_window(api):
    made = await context(api, thread := await api.thread(*long_talk()), WIDE)
    await report(api, made, input_tokens=14_000)
    await overflow(api, made, STATED)
    await report(api, made, input_tokens=14_000)
    assert (await context(api, thread, WIDE))["budget"]["window"] == 6_000


@pytest.mark.parametrize(
    ("message", "status", "verdict"),
    [
        ("Rate limit reached on tokens per min (TPM): Limit 30000, Requested 41000", 429, "rate_limit"),
        ("Failed to parse tool call arguments as JSON: unexpected end of input", 500, "truncated_tool_call"),
    ],
)
async def test_another_error_is_named_and_changes_nothing(api, message, status, verdict):
    made = await context(api, await api.thread(*long_talk()), WIDE)
    answer = await overflow(api, made, message, status=status)
    assert answer["verdict"][verdict] and "context" not in answer
    assert await context(api, made["thread_id"], WIDE) == made
