import json
import tracemalloc

import pytest

from handoff_service.core.errors import HandoffError
from handoff_service.core.limits import Limits
from handoff_service.formats.importers import read_file
from handoff_service.formats.parsing import jsonscan, transcript
from tests.importers.reading import SAMPLES, answer, calling, load, records, saved, user


def laid_out(path, separator, **options):
    return separator.join(json.dumps(record, ensure_ascii=False, **options) for record in records(path))


VARIANTS = {
    "bom": lambda path: path.read_text("utf-8").encode("utf-8-sig"),
    "crlf": lambda path: path.read_bytes().replace(b"\n", b"\r\n"),
    "utf-16": lambda path: path.read_text("utf-8").encode("utf-16"),
    "utf-16-be": lambda path: path.read_text("utf-8").encode("utf-16-be"),
    "utf-32": lambda path: path.read_text("utf-8").encode("utf-32"),
    "blank-lines": lambda path: b"\n" + path.read_bytes().replace(b"\n", b"\n \n"),
    "pretty": lambda path: laid_out(path, "\n", indent=2).encode(),
    "sorted-keys": lambda path: laid_out(path, "\n", sort_keys=True).encode(),
    "one-line": lambda path: laid_out(path, "").encode(),
}


def written(folder, data):
    path = folder / "log.txt"
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", SAMPLES)
def test_saved_variants_give_the_same_thread(tmp_path, name, variant):
    read, clean = load(written(tmp_path, VARIANTS[variant](SAMPLES[name]))), load(SAMPLES[name])
    assert (read.info.format, read.outline, read.turns) == (name, clean.outline, clean.turns)
    assert (read.info.warnings, read.info.skipped) == ([], {})


@pytest.mark.parametrize("size", [1, 7, 64])
@pytest.mark.parametrize("name", SAMPLES)
def test_where_a_chunk_ends_makes_no_difference(monkeypatch, name, size):
    clean = load(SAMPLES[name])
    monkeypatch.setattr(jsonscan, "CHUNK_BYTES", size)
    read = load(SAMPLES[name])
    assert (read.info, read.events) == (clean.info, clean.events)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_last_line_cut_at_any_byte_is_reported(tmp_path, encoding):
    first = json.dumps(user("a")) + "\n"
    last = json.dumps({"meta": {"n": [1.5, True]}, **user("é😀\n")}, ensure_ascii=False)
    data = (first + last).encode(encoding)
    for end in range(len(first.encode(encoding)) + 2, len(data)):
        read = load(written(tmp_path, data[:end]))
        assert read.texts("user_message") == ["a"]
        assert read.info.warnings == ["skipped the last record, at line 2: it is cut off"]


@pytest.mark.parametrize("bad", ['{"role": "user", "content": "cut', '{"content":', "plain text", "..\0\0\0"])
def test_a_bad_line_costs_only_itself(tmp_path, bad):
    lines = [bad, json.dumps(user("a")), bad, json.dumps(user("b"))]
    read = load(written(tmp_path, "\n".join(lines).encode()))
    assert read.texts("user_message") == ["a", "b"]
    assert read.info.warnings == ["skipped line 1: not valid JSON", "skipped line 3: not valid JSON"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty: give a log of Claude Code"),
        (b" \n", "is empty"),
        (b"Dear diary", "no readable conversation.*Claude Code"),
        (b'{"name": "package"}', "is JSON, but not a conversation.*Bedrock"),
        (b"[1, 2]", "is JSON, but not a conversation"),
        (b'{"messages": [{"text": "hi"}]}', "is JSON, but not a conversation"),
        (b"\x89PNG\r\n\x1a\n", "0x89.*binary.*Claude Code"),
        (b'{"role":"user","content":"a"}\n{"role":"user","content":"caf\xe9"}\n', r"line 2 .*0xe9.* not valid UTF-8"),
        (b'[{"role":"user","content":"a"},\n{"role":"us', "document is cut off.*line 2"),
        (b'{"messages":[{"role":"user","content":"a"}', "document is cut off"),
        (b'[{"role":"user","content":"a"},]', "not valid JSON"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, data, message):
    with pytest.raises(HandoffError, match=message) as refusal:
        load(written(tmp_path, data))
    assert refusal.value.reason == "UNREADABLE_LOG"


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path, message in ((tmp_path / "absent", "No such file"), (tmp_path, "not a regular file")):
        with pytest.raises(HandoffError, match=message):
            load(path)


@pytest.mark.parametrize("depth", [100, 100_000])
def test_deep_nesting_is_refused(tmp_path, depth):
    line = '{"role":"user","content":"a","x":' + "[" * depth + "]" * depth + "}"
    for data in (line, f"[{line}]"):
        with pytest.raises(HandoffError, match=r"limits\.json_depth"):
            load(written(tmp_path, data.encode()))


def test_a_long_line_is_refused_before_it_is_read_whole(tmp_path):
    path, done = saved(tmp_path, [user("a"), user("x" * 8_000_000)]), []
    tracemalloc.start()
    with pytest.raises(HandoffError, match=r"line 2 .*limits\.item_bytes"):
        load(path, Limits(item_bytes=500_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000
    with pytest.raises(HandoffError, match=r"limits\.log_bytes"):
        load(path, Limits(log_bytes=1000), done.append)
    assert done == []


@pytest.mark.parametrize("as_document", [False, True])
def test_an_unanswered_call_does_not_hold_back_the_rest(tmp_path, monkeypatch, as_document):
    monkeypatch.setattr(transcript, "MAX_WAITING_EVENTS", 10)
    history = [calling(("c", "t", {})), *[user("x" * 5000)] * 500, answer("c", "late")]
    done = []
    events = read_file(
        saved(tmp_path, [{"messages": history}] if as_document else history), progress=done.append
    ).events
    assert (next(events).status, done[-1] < 0.5) == ("interrupted", True)
    assert list(events)[-1].output == "late"
    assert (done, done[-1]) == (sorted(done), 1.0)


def test_progress_may_cancel():
    def cancel(_):
        raise OSError("stop")

    with pytest.raises(OSError, match="stop"):
        load(SAMPLES["codex"], Limits(), cancel)


@pytest.mark.parametrize("name", ["opencode", "anthropic"])
def test_text_before_a_document_is_skipped_with_a_warning(tmp_path, name):
    read = load(written(tmp_path, b"Exporting session\n" + SAMPLES[name].read_bytes()))
    assert read.events == load(SAMPLES[name]).events
    assert read.info.warnings == ["skipped the text before line 2: not valid JSON"]


def test_a_second_document_is_counted(tmp_path):
    read = load(written(tmp_path, SAMPLES["opencode"].read_bytes() * 2))
    assert (read.events, read.info.skipped.total()) == (load(SAMPLES["opencode"]).events, 1)
