"""Sounds in the chat format, which only some of its models take."""

import json

import pytest

from handoff_service import fit
from tests.support.sdk_checks import sdk_faults
from tests.wire.histories import assistant, user
from tests.wire.recordings import GEMINI, GPT, SOUND, context, recorded, text

TO = "openai-chat"
hearing = pytest.mark.parametrize("model", [GEMINI, "gpt-audio", "gpt-4o-mini-audio-preview"])


def sound(format):
    return {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": format}}


@hearing
@pytest.mark.parametrize("format", ["wav", "mp3"])
async def test_a_sound_goes_back_to_a_model_that_hears(api, model, format):
    history = [user([text("Listen"), sound(format)]), assistant("A bell."), user([sound(format)])]
    made = fit(history, model=model, to=TO)
    assert (made.payload, made.not_carried) == ({"messages": history}, ())
    stored = await context(api, await recorded(api, {"messages": history}), model, TO)
    assert (stored["payload"], stored["not_carried"]) == ({"messages": history}, [])


@hearing
def test_another_formats_sound_is_sent_as_input_audio(model):
    payload = fit([{"role": "user", "parts": [{"text": "Listen"}, SOUND]}], model=model, to=TO).payload
    assert (payload["messages"], sdk_faults(TO, payload, "")) == ([user([sound("wav"), text("Listen")])], [])


def test_any_other_model_is_told_of_it():
    made = fit([user([text("Listen"), sound("wav")])], model=GPT, to=TO)
    assert "UklGRg==" not in json.dumps(made.payload) and any("audio/wav" in line for line in made.not_carried)
