import pytest

from handoff_service.core.thread.digest import digest
from handoff_service.core.thread.features import ItemFeatures, terms_by_word
from handoff_service.core.thread.items import Item, Kind
from handoff_service.core.thread.meta import LiveItemMeta
from handoff_service.models.tokens import count_tokens


def features(text):
    return digest(Item(Kind.USER_MESSAGE, text), count_tokens).features


@pytest.mark.parametrize(
    "text", ["", "Never touch getUserById in src/user_store.py", "小林：请看 a1b2c3d 🙂", "a_b1 " * 50_000]
)
def test_a_stored_gist_is_the_live_one(text):
    assert (
        ItemFeatures.unpack(features(text).pack())
        == LiveItemMeta(Item(Kind.USER_MESSAGE, text), 1, count_tokens).features
    )


@pytest.mark.parametrize(
    ("said", "asked"),
    [("hiked", "hiking"), ("adopted", "adoption"), ("getUserById", "user"), ("Café", "cafe"), ("我对芝麻过敏", "芝麻")],
)
def test_forms_of_a_word_meet(said, asked):
    assert set(features(said).terms) & set(*terms_by_word(asked))
    assert not set(features(said).terms) & set(*terms_by_word("zebra"))


def test_names_are_identifiers_files_and_hashes():
    assert [len(features(text).names) for text in ("maxJobs", "src/limits.py", "a1b2c3d", "Plain words, only.")] == [
        1,
        1,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("text", "is_rule"),
    [
        ("Thanks. Don't touch the schema.", True),
        ("Replies must fit on one line", True),
        ("敬語は使わないでください。", True),
        ("I have never been there, and it must be lovely.", False),
        ("Don't worry about it.", False),
    ],
)
def test_rules_are_told_from_talk(text, is_rule):
    assert features(text).sets_rule == is_rule
