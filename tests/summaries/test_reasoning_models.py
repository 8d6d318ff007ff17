"""A model's reasoning counts against the limit on its reply, so the limit has to leave room for it."""

import pytest

from handoff_service.config.summaries import SummarySettings
from tests.summaries.support import compact
from tests.support.fake_model import Length, fake_model
from tests.support.service import assistant, running, user


def thinks_at_length(request):
    return "The gist." if request.body["max_tokens"] > 3_100 else Length("")


@pytest.mark.parametrize(
    ("fields", "limits"),
    [
        ({"model": "gpt-5-mini"}, [27_000]),
        ({"model": "gpt-5-mini", "thinking_tokens": 4_000}, [6_000]),
        ({"model": "my-own-reasoner", "context_window": 64_000}, [2_000, 27_000]),
    ],
)
async def test_a_model_that_thinks_for_3000_tokens_summarises(tmp_path, fields, limits):
    with fake_model() as model:
        model.default = thinks_at_length
        summaries = SummarySettings(
            utility=model.endpoint(**{"context_window": 0} | fields), background=False, keep_recent_tokens=0
        )
        async with running(str(tmp_path / "h.db"), summaries=summaries) as api:
            thread = await api.thread(user("Plan the move. " * 200), assistant("First the books. " * 200), user("And?"))
            await compact(api, thread)
            assert [it["text"] for it in (await api.ListSummaries(thread_id=thread))["summaries"]] == ["The gist."]
        assert [request.body["max_tokens"] for request in model.requests] == limits
