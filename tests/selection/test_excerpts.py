import random

import pytest

from handoff_service.core.request.excerpts import ELISION, excerpts_of
from tests.selection.threads import Sent, agent_thread, assistant, user

MORE = "Here is one more sentence in the middle. " * 40
OPTIONS = "There are three ways to go on.\n\n" + "".join(
    f"{{{n}}} {words}\n{MORE * 5}\n" for n, words in enumerate(("Cache the rates", "Drop the table", "Shard by region"))
)


@pytest.mark.parametrize(
    ("marks", "answer", "shown"),
    [
        (("1.", "2.", "3."), "do 2+3 next", ["Drop the table", "Shard by region"]),
        (("### 1)", "### 2)", "### 3)"), "I think that we could try 3 on the staging servers", ["Shard by region"]),
        (("**Option A:**", "**Option B:**", "**Option C:**"), "go with option b", ["Drop the table"]),
        (("1.", "2.", "3."), "yes, on v2.3", []),
    ],
)
def test_an_answer_that_names_options_comes_with_them(marks, answer, shown):
    text = Sent(agent_thread(assistant(OPTIONS.format(*marks) + "Which one?"), user(answer))).text
    assert [words for words in ("Drop the table", "Shard by region") if words in text] == shown
    assert "Which one?" in text and ("(parts only)" in text) == bool(shown)


@pytest.mark.parametrize("line", ["## What changed here", "**What changed here**", "What changed:", "```sh", "---"])
def test_an_opening_does_not_stop_at_a_line_that_only_leads_on(line):
    first = "The rates are cached for an hour, and the tests pass."
    assert excerpts_of(f"{first}\n\n{line}\n{'word ' * 100}", len(first) + len(line), 0) == [first]


def test_a_cut_inside_a_sentence_is_marked_once_and_splits_no_word():
    text = "abcdefg " * 100
    (opening,) = excerpts_of(text, 100, 0)
    assert opening.endswith(" abcdefg…")
    assert set(" ".join(excerpts_of(text, 100, 100)).split()) == {"abcdefg"}


def test_a_code_block_that_is_cut_is_closed():
    text = "Run this.\n```sh\n" + "make part\n" * 100 + "```\nShall I go on?"
    opening, ending = excerpts_of(text, 100, 100)
    assert opening.endswith(f"make part\n{ELISION}\n```") and ending == "Shall I go on?"


def test_every_part_is_in_the_message_s_own_words_and_of_about_the_length_asked_for():
    pieces = [
        "word ",
        "End. ",
        "\n",
        "\r\n",
        "\n```\n",
        "\n1. one",
        "\n2. two",
        "\n## Head\n",
        "好。",
        "x" * 90,
        ":\n- ",
    ]
    chance = random.Random(1)
    for _ in range(500):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 150)))
        parts = excerpts_of(text, 100, chance.choice([0, 200]), chance.choice(["", "12"]))
        assert all(piece.rstrip("…") in text for part in parts for piece in part.split(f"\n{ELISION}\n"))
        assert len("".join(parts)) < 600
