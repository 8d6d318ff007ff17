"""Real logs and generated message lists, through `hand_off`, to a request with no structural fault."""

from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_service import hand_off
from handoff_service.core.limits import Limits
from handoff_service.formats.importers import read_file
from handoff_service.formats.wire import FORMATS
from tests.support import needs
from tests.support.request_rules import faults
from tests.support.sdk_checks import sdk_faults
from tests.wire.histories import MODELS, assistant, call, exchange, result, user
from tests.wire.strategies import ARGUMENTS, IDS, NAMES, TEXTS

CAPS = (1_024, 4_000, 16_000)
MODES = ("text", "native")
TARGETS = [*((to, "") for to in FORMATS), ("openai-chat", "mistral")]


def found(history, to, template, **options):
    payload = hand_off(history, model=MODELS[to], to=to, template=template, **options).payload
    return faults(to, payload, template) + sdk_faults(to, payload, template)


@pytest.mark.parametrize("path", needs.shared_logs())
def test_a_real_log_is_sound_in_every_format_mode_and_cap(path, monkeypatch):
    log = read_file(path)
    parsed_once = replace(log, events=list(log.events))
    monkeypatch.setattr("handoff_service.library.arguments.read_file", lambda *_: parsed_once)
    for (to, template), tools, cap in product(TARGETS, MODES, CAPS):
        user_text = None if cap == 4_000 else "Carry on."
        assert found(path, to, template, tools=tools, token_cap=cap, user_text=user_text) == [], (
            to,
            template,
            tools,
            cap,
        )


texts = TEXTS | st.just("many words " * 400)
within_limits = ARGUMENTS.filter(lambda text: text.count("[") <= Limits().json_depth)
calls = st.lists(st.builds(call, IDS, NAMES, within_limits), max_size=3)
answered = st.builds(
    lambda said, made, output: [assistant(said) | {"tool_calls": made}, *(result(each["id"], output) for each in made)],
    st.none() | texts,
    calls,
    texts,
)
lone = st.one_of(
    st.builds(user, texts),
    st.builds(assistant, texts),
    st.builds(lambda text: {"role": "system", "content": text}, texts),
    st.builds(lambda made: assistant(None) | {"tool_calls": made}, calls),
    st.builds(result, IDS, texts),
)
openings = st.sampled_from([[user("Begin.")], [assistant("Ready.")], exchange("c1", "read", "ok")])
histories = st.builds(
    lambda opening, groups: opening + [message for group in groups for message in group],
    openings,
    st.lists(answered | lone.map(lambda message: [message]), max_size=10),
)


@settings(max_examples=40)
@given(histories, st.sampled_from(CAPS), st.sampled_from([None, "Carry on."]), st.sampled_from(["recent", "relevant"]))
def test_a_generated_history_is_sound_in_every_format_and_mode(history, cap, user_text, policy):
    for (to, template), tools in product([*TARGETS, ("openai-chat", "strict")], MODES):
        options = {"tools": tools, "token_cap": cap, "user_text": user_text, "policy": policy}
        assert found(history, to, template, **options) == [], (to, template, tools)
