import gzip
import hashlib
import json
import os
import sys
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiktoken
from hypothesis import given, settings
from hypothesis import strategies as st
from tiktoken_ext import openai_public

from handoff_service.core.budget.quoted import QuotedTexts
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.models import tokens
from handoff_service.models.tokens import count_tokens, exact_counter

MEGABYTE = 2**20


@pytest.fixture(scope="module")
def reference():
    """tiktoken's own definition of o200k, given the vendored file in place of a download."""

    def load(_address, expected_hash):
        content = gzip.decompress(tokens.VOCABULARY.read_bytes())
        assert hashlib.sha256(content).hexdigest() == expected_hash
        return {b64decode(token): int(rank) for token, rank in map(bytes.split, content.splitlines())}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(openai_public, "load_tiktoken_bpe", load)
        encoding = tiktoken.Encoding(**openai_public.o200k_base())
    return lambda text: len(encoding.encode_ordinary(text))


def test_the_vocabulary_and_pattern_are_tiktokens(reference):
    text = "They'RE here:\r\n\tdef naïveHTTPServer(x=12345):  # 你好，世界 😀 <|endoftext|>\0 //\n\n  "
    assert count_tokens(text) == reference(text)
    assert count_tokens("hello world") == 2
    assert count_tokens("") == 0


def test_a_lone_surrogate_counts_as_its_replacement():
    assert count_tokens("a\ud800b") == count_tokens("a\ufffdb")


@given(st.text(" \t\r\n\x1c\xa0'sAb1²_/.,:(\"字，\u0301", min_size=20, max_size=200))
def test_a_cut_at_any_seam_changes_no_count(reference, text):
    for seam in tokens._SEAM.finditer(text):
        assert reference(text[: seam.end()]) + reference(text[seam.end() :]) == reference(text)


@pytest.mark.parametrize(
    "unit", ["Plain words, over and over. ", "if x:\n\treturn y\n", '{"a":[1,2]},', "你好，世界。", "aB3x"]
)
def test_long_ordinary_text_is_counted_exactly(reference, unit):
    text = unit * (200_000 // len(unit))
    assert count_tokens(text) == reference(text)


@pytest.mark.parametrize("unit", [" ", "a", "\n", "7", "=", "abc", "\0"])
def test_text_with_no_seam_is_a_little_overcounted(reference, unit):
    text = "x" + unit * (140_000 // len(unit))
    assert 0 <= count_tokens(text) - reference(text) <= 16


def test_a_megabyte_of_spaces_does_not_panic():
    assert MEGABYTE // 128 <= count_tokens(" " * MEGABYTE) < MEGABYTE // 120


def test_threads_that_start_together_share_one_encoding(monkeypatch):
    monkeypatch.setattr(tokens, "_o200k", None)
    with ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(tokens._load_o200k) for _ in range(4)]
    assert len({id(load.result()) for load in loads}) == 1


def write_tokenizer(path, merges=()):
    """A real tokenizer of single letters, set to truncate and pad as many published ones are."""
    vocabulary = ["?", "a", "b", *("".join(pair) for pair in merges)]
    model = {"type": "BPE", "unk_token": "?", "vocab": {t: i for i, t in enumerate(vocabulary)}, "merges": merges}
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 4}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "?"}
    path.write_text(json.dumps({"version": "1.0", "model": model, "truncation": truncation, "padding": padding}))
    return str(path)


def test_an_exact_counter_ignores_truncation_and_padding(tmp_path):
    count = exact_counter(write_tokenizer(tmp_path / "tokenizer.json"))
    assert [count(text) for text in ("", "a", "ab" * 50, "a\ud800\0")] == [0, 1, 100, 3]
    assert 0 <= count("a" * 70_000) - 70_000 <= 4


def test_an_exact_counter_is_kept_until_its_file_changes(tmp_path):
    path = write_tokenizer(tmp_path / "tokenizer.json")
    assert exact_counter(path) is exact_counter(path)
    write_tokenizer(tmp_path / "tokenizer.json", [["a", "b"]])
    os.utime(path, (1, 1))
    assert exact_counter(path)("abab") == 2


@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe\x00", b"[]", b'{"model_type": "llama"}'])
def test_a_bad_tokenizer_file_is_named(tmp_path, content):
    path = tmp_path / "tokenizer.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(HandoffError, match="Set `tokenizer`") as caught:
        exact_counter(str(path))
    assert (caught.value.reason, caught.value.metadata) == (Reason.BAD_CONFIG, {"path": str(path)})


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(HandoffError, match="'tokenizers' extra"):
        exact_counter(write_tokenizer(tmp_path / "tokenizer.json"))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([*"a Z9\n\t/'s.é語", "word ", "123", "\r\n"]), min_size=200), max_size=3))
def test_a_request_counts_the_same_when_the_tokens_of_what_it_quotes_are_known(spelled):
    texts = [f"{''.join(letters)} and so on" * 2 for letters in spelled]
    request, counted = "§ #1 user" + "'s\n\n/".join(texts) + "7", []
    quoted = QuotedTexts(lambda it: counted.append(it) or count_tokens(it), [(it, count_tokens(it)) for it in texts])
    assert quoted.count(request) == count_tokens(request)
    assert len(counted[-1]) < len(request) or not texts
