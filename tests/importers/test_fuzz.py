"""Whatever is changed in a sample, the result is a thread that can be stored, or a HandoffError."""

import copy
import json
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_service.core.errors import HandoffError
from handoff_service.formats.importers import read_response
from tests.importers.reading import API_FORMATS, SAMPLES, Read, load, records, saved, value
from tests.importers.test_responses import RESPONSES

BOUNDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)
WRONG = [None, True, -1, 10**30, float("inf"), "", "\ud83d", "user", "1", [], [None], [[]], ["a"], {}, {"type": []}]


def places(node):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield node, key
        yield from places(child)


def mutated(data, original):
    changed = copy.deepcopy(original)
    for parent, key in data.draw(st.lists(st.sampled_from(list(places(changed))), min_size=1, max_size=6)):
        parent[key] = copy.deepcopy(data.draw(st.sampled_from(WRONG)))
    return changed


def is_read(read):
    """Whether the input gave items and no error."""
    try:
        result = read()
    except HandoffError:
        return False
    stored = [vars(result.info), *map(asdict, result.events)]
    json.dumps(stored, ensure_ascii=False, default=str).encode()
    assert all(isinstance(field, str) for item in result.items for field in (item.text, item.output, *item.paths))
    return bool(result.items)


def check(read, clean, change):
    """The clean input is read, and so are many that `change` makes of it: refusing everything is no way to pass."""
    outcomes = []

    @BOUNDED
    @given(st.data())
    def attempt(data):
        changed = change(data, clean)
        outcomes.append(is_read(lambda: read(changed)))

    assert is_read(lambda: read(clean))
    attempt()
    assert sum(outcomes) >= 3


def damaged(data, original):
    start, length = data.draw(st.integers(0, len(original) - 1)), data.draw(st.integers(0, 200))
    return original[:start] + data.draw(st.binary(max_size=4)) + original[start + length :]


@pytest.mark.parametrize("name", SAMPLES)
def test_wrong_types_in_a_file(tmp_path, name):
    check(lambda lines: load(saved(tmp_path, lines)), records(SAMPLES[name]), mutated)


@pytest.mark.parametrize("name", API_FORMATS)
def test_wrong_types_in_memory(name):
    check(value, records(SAMPLES[name])[0], mutated)


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_bytes(tmp_path, name):
    def read(data):
        (tmp_path / "damaged").write_bytes(data)
        return load(tmp_path / "damaged")

    check(read, SAMPLES[name].read_bytes(), damaged)


@pytest.mark.parametrize("name", RESPONSES)
def test_wrong_types_in_a_response(name):
    check(lambda response: Read(read_response(response)), RESPONSES[name], mutated)
