"""A real model summarises a thread that is larger than its window, through each SDK. This does not judge quality."""

import pytest

from handoff_service.config.summaries import SummarySettings
from handoff_service.core.budget.profile import ModelOverride
from handoff_service.core.endpoint import Api, Endpoint
from tests.summaries.support import compact, ranges, turns
from tests.support.llama import ONE_SENTENCE, TOKENIZER, llama_server
from tests.support.service import fails, running

WINDOW = 2_048
MODEL = "smollm2-135m-instruct"


@pytest.fixture(scope="module")
def url():
    with llama_server(WINDOW, "--grammar", ONE_SENTENCE) as url:
        yield url


def served(database, url, sdk, window=WINDOW):
    endpoint = Endpoint(MODEL, sdk, f"{url}/v1" if sdk is Api.OPENAI else url, "", window, timeout_seconds=900)
    settings = SummarySettings(utility=endpoint, background=False, keep_recent_tokens=0)
    return running(database, summaries=settings, models={MODEL: ModelOverride(tokenizer=str(TOKENIZER))})


@pytest.mark.parametrize("sdk", Api)
async def test_a_thread_larger_than_the_window_is_summarised(database, url, sdk):
    async with served(database, url, sdk, window=8 * WINDOW) as api:
        thread = await api.thread(*turns(7))
        with fails("SUMMARISER_FAILED", "HTTP 400: check its model and context_window"):
            await compact(api, thread)
    async with served(database, url, sdk) as api:
        result = await compact(api, thread)
        assert result["model_calls"] > result["chunks"] > 1
        assert 0 < result["tokens_after"] < WINDOW < result["tokens_before"]
        assert await ranges(api, thread) == [(1, 21)]
