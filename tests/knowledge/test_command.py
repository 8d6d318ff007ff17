"""`handoff knowledge`, and AGENTS.md as people save it."""

import json
import os
import stat

import pytest

from handoff_service.cli.main import build_parser
from handoff_service.cli.pages import all_pages
from handoff_service.config import Settings
from handoff_service.core.errors import HandoffError
from handoff_service.formats.text_file import TextFile
from handoff_service.v1.knowledge_pb2 import ListEntriesRequest
from tests.support.knowledge import add, texts
from tests.support.service import fails, handoff_command

RULE = "Use pnpm, not «npm»: see C:\\new\\1."


@pytest.fixture
def file(tmp_path):
    (tmp_path / "repo").mkdir()
    return tmp_path / "repo" / "AGENTS.md"


@pytest.fixture
async def run(api):
    """The command in this process, against the server."""
    await add(api, "Packages", RULE)

    async def run(action, path):
        arguments = build_parser().parse_args(["knowledge", action, "--project", "shop", str(path)])
        await arguments.run(arguments, Settings(server=api.address))

    return run


def test_the_commands_on_a_database(tmp_path, file):
    def knowledge(*arguments, **options):
        return handoff_command("knowledge", *arguments, "--db", tmp_path / "k.db", **options)

    entry = knowledge("add", "--project", "shop", "--title", "Packages", "-", input=RULE).stdout.strip()
    knowledge("update", entry, "--category", "preference")
    assert knowledge("export", "--project", "shop", file).stdout.startswith("1 entry in ")
    file.write_text(file.read_text("utf-8").replace("pnpm", "bun"), "utf-8")
    assert json.loads(knowledge("import", "--project", "shop", file, "--json").stdout)["changes"]["updated"] == [entry]
    listed = knowledge("list", "--project", "shop").stdout
    assert listed == f"{entry}  [preference] Packages  (person)\n    {RULE.replace('pnpm', 'bun')}\n"
    knowledge("delete", entry)
    assert knowledge("delete", entry, check=False).stderr.endswith("[ENTRY_NOT_FOUND]\n")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("", "utf-8"),
        ("\ufeff", "utf-8"),
        ("\ufeff# Shöp\r\n", "utf-8"),
        ("# Shop\r\nmixed\nends\rand no final one", "utf-8"),
        ("\ufeff# Shöp\r\n", "utf-16-le"),
        ("\ufeff# Shöp\n", "utf-16-be"),
        ("# Shöp\n", "utf-16-le"),
        ("\ufeff项目说明\n", "utf-32-be"),
        (
            "````\n```\n<!-- handoff:knowledge begin -->\n### No\nx\n<!-- handoff:knowledge end -->\n```\n````\n",
            "utf-8",
        ),
        ("- ```\n  <!-- handoff:knowledge end -->\n<<<<<<< HEAD\n  ```\n", "utf-8"),
    ],
)
async def test_a_file_round_trips_as_it_was_saved(api, run, file, text, encoding):
    before, after = text.encode(encoding), "after\r\n\nthe end".encode(encoding)
    file.write_bytes(before)
    await run("export", file)
    first = file.read_bytes()
    assert first.startswith(before) and RULE.encode(encoding) in first
    added = first[len(before) :].decode(encoding)
    assert added.count("\r\n") == (added.count("\n") if "\r\n" in text else 0)

    file.write_bytes(first.replace("pnpm".encode(encoding), "bun".encode(encoding)) + after)
    await add(api, "Clock", "It is UTC.")
    await run("export", file)
    second = file.read_bytes()
    assert second.startswith(before) and second.endswith(after) and "It is UTC.".encode(encoding) in second
    assert await texts(api) == [RULE.replace("pnpm", "bun"), "It is UTC."]
    inode = file.stat().st_ino
    await run("export", file)
    assert (file.read_bytes(), file.stat().st_ino) == (second, inode)


async def test_an_older_encoding_is_kept_or_refused_but_never_guessed(api, run, file):
    file.write_bytes(original := "# Café\n".encode("cp1252"))
    with fails("INVALID_ARGUMENT", "save it as UTF-8"):
        await run("export", file)
    assert file.read_bytes() == original
    await api.UpdateEntry(entry_id=(await add(api, "Packages", RULE))["entry_id"], text="Plain.")
    await run("export", file)
    assert file.read_bytes().startswith(original)
    file.write_bytes(file.read_bytes().replace(b"Plain.", b"Caf\xe9."))
    with fails("INVALID_ARGUMENT", "save it as UTF-8"):
        await run("import", file)


@pytest.mark.parametrize("text", ["项目说明\n规则\n", "一般\r\n", "项目说明", "规则", "Правила\n"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_file_without_a_bom_is_read_rightly_or_refused(file, text, encoding):
    file.write_bytes(text.encode(encoding))
    try:
        read = TextFile(file).text
    except HandoffError as error:
        assert "cannot be told: save it as UTF-8" in error.message
    else:
        assert read == text


async def test_an_export_leaves_a_file_whose_encoding_cannot_be_told(run, file):
    file.write_bytes(original := "项目说明\n规则\n".encode("utf-16-le"))
    with fails("INVALID_ARGUMENT", "save it as UTF-8"):
        await run("export", file)
    assert file.read_bytes() == original


async def test_a_link_stays_a_link_and_the_mode_stays(run, file):
    real = file.with_name("CLAUDE.md")
    file.symlink_to(real.name)
    await run("export", file)
    real.write_text("# Shop\n")
    real.chmod(0o640)
    await run("export", file)
    assert file.is_symlink() and RULE in real.read_text("utf-8") and stat.S_IMODE(real.stat().st_mode) == 0o640
    assert sorted(file.parent.iterdir()) == [file, real]


async def test_what_cannot_be_read_says_why(run, file):
    with pytest.raises(FileNotFoundError):
        await run("import", file)
    with fails("INVALID_ARGUMENT", "not a regular file"):
        await run("export", file.parent)
    file.write_text("# Shop\n")
    with fails("INVALID_ARGUMENT", "no marked section"):
        await run("import", file)


async def test_a_failed_write_leaves_the_file_whole(run, file, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    file.write_text("# Shop\n")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*AGENTS\.md"):
        await run("export", file)
    assert file.read_text() == "# Shop\n" and list(file.parent.iterdir()) == [file]


def test_what_was_saved_during_an_export_is_not_overwritten(file):
    file.write_text("one")
    opened = TextFile(file)
    file.write_text("two")
    with fails("INVALID_ARGUMENT", "changed meanwhile"):
        opened.write("three")
    assert file.read_text() == "two"


async def test_a_dash_prints_the_section_and_makes_no_file(run, file, monkeypatch, capsys):
    monkeypatch.chdir(file.parent)
    await run("export", "-")
    printed = capsys.readouterr().out
    assert list(file.parent.iterdir()) == []
    await run("export", file)
    assert printed == file.read_text("utf-8")


async def test_a_listing_holds_every_page(api):
    titles = [f"Rule {n}" for n in range(205)]
    for title in titles:
        await add(api, title, f"{title} holds.")
    found = await all_pages(Settings(server=api.address), "ListEntries", ListEntriesRequest(project="shop"))
    assert sorted(entry.title for entry in found.entries) == sorted(titles) and not found.next_page_token
