import pytest

from handoff_service.core.budget.counter import Accounting, TokenCounter
from handoff_service.core.budget.formula import Caps, FixedParts, NativeSize, compute_budget
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.thread.meta import Size
from handoff_service.core.thread.model import Usage


def budget(window=None, factor=1.0, native=None, current=None, **caps):
    counter = TokenCounter(ModelProfile("m", context_window=window, safety_factor=factor), len)
    return compute_budget(counter, Caps(**caps), native or NativeSize(), current or FixedParts())


@pytest.mark.parametrize(("window", "reserve"), [(8_192, 4_096), (40_000, 16_000), (200_000, 50_000)])
def test_the_reserve_scales_down_for_a_small_window(window, reserve):
    assert budget(window).reserve == reserve


def test_the_callers_reserve_holds_but_is_never_under_the_output():
    assert budget(8_192, reserve=0).tokens == 8_192
    assert budget(8_192, reserve=100, max_output_tokens=2_000).reserve == 2_000


@pytest.mark.parametrize(
    ("options", "window", "source"),
    [
        ({}, 128_000, "default"),
        ({"window": 200_000}, 200_000, "model"),
        ({"window": 200_000, "context_window": 300_000}, 300_000, "caller"),
        ({"native": NativeSize(Usage(1, 258_400))}, 258_400, "reported"),
        ({"window": 200_000, "native": NativeSize(Usage(1, 100_000, 90_000))}, 90_000, "auto_compact"),
    ],
)
def test_the_window_says_where_it_came_from(options, window, source):
    assert (budget(**options).window, budget(**options).window_source) == (window, source)


@pytest.mark.parametrize(
    ("cap", "tokens", "byte_cap", "bound"),
    [(5, 1_024, 64_000, "token_cap"), (20_000, 20_000, 120_000, "token_cap"), (None, 150_000, 900_000, "window")],
)
def test_the_byte_cap_follows_a_raised_token_cap(cap, tokens, byte_cap, bound):
    found = budget(200_000, token_cap=cap)
    assert (found.tokens, found.byte_cap, found.bound) == (tokens, byte_cap, bound)


def test_the_uncut_parts_are_scaled_by_the_safety_factor():
    found = budget(8_192, 1.5, current=FixedParts("u" * 100, system="s" * 200))
    assert (found.user_text_tokens, found.system_tokens, found.tokens) == (150, 300, 4_096 - 450)


def test_reported_usage_beats_the_callers_estimate_which_beats_our_count():
    natives = [NativeSize(Usage(0), 20, 30), NativeSize(None, 20, 30), NativeSize(None, None, 30)]
    assert [budget(native=native).native for native in natives] == [0, 20, 30]


def test_our_count_of_a_native_thread():
    profile, sizes = ModelProfile("m", safety_factor=2.0), [Size(95, 0, 401)]
    assert TokenCounter(profile, len).native_thread(sizes, 5_000) == 5_200
    assert TokenCounter(profile, len, accounting=Accounting.WORST_CASE).native_thread(sizes, 5_000) == 101


def test_the_reserve_gives_way_by_no_more_than_the_safety_margin():
    prompt = FixedParts(system="s" * 1_300)
    assert (budget(4_096, 1.7, current=prompt).tokens, budget(4_096, 1.7, current=prompt).reserve) == (640, 1_246)
    assert budget(4_096, 1.7, current=prompt, max_output_tokens=1_500).reserve == 1_500
    assert budget(4_096, 1.7, current=prompt, reserve=2_048).tokens == 0
    assert budget(4_096, 1.7, current=FixedParts(system="s" * 2_000)).reserve == 1_024
    assert budget(4_096, 1.0, current=FixedParts(system="s" * 2_210)).reserve == 2_048
