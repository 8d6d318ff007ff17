"""The page that explains a handoff, as the command writes it and as Chromium shows it."""

import json
import random
import shutil
import stat
import string

import anyio
import pytest
from playwright.sync_api import sync_playwright

from handoff_service import hand_off
from handoff_service.cli.main import build_parser
from handoff_service.cli.page.request import request_blocks
from handoff_service.cli.page.write import write_page
from handoff_service.usecases.common.target import FORMAT_NAMES
from handoff_service.v1.handoff_pb2 import GetHandoffRequest
from tests.support.needs import ROOT, require
from tests.support.service import assistant, handoff_command, running, user

HOSTILE = [
    "</script><script>window.taken = 1</script>",
    '</pre></textarea><img src="x.png" onerror="window.taken = 1"><link rel="stylesheet" href="x.css">',
    "<!--<script> {{ 7 * 7 }} {% raw %} ${alert(1)} ]]> &lt;b&gt; '\"",
]
OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


def made_up(length):
    return "".join(random.Random(length).choices(string.ascii_letters + string.digits, k=length))


def in_chromium(path, drive):
    """Run `drive` on the page, which may load nothing else and report no error."""
    require(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE.split())
        page, requests, errors = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: errors.append(str(what)))
        page.goto(path.as_uri())
        drive(page)
        assert (requests, errors) == ([path.as_uri()], [])


def test_a_long_thread_with_hostile_text_is_shown_as_text_and_works_by_keyboard(tmp_path):
    token, path, log = "ghp_" + made_up(36), tmp_path / "page.html", tmp_path / "log.json"
    texts = [f"Message {n}." for n in range(1, 10_001)]
    texts[:3], texts[5001], texts[-1] = HOSTILE, f"It has {token} in it. " + "filler " * 3000, "\x1b[2J \u202e done"
    log.write_text(json.dumps([{"role": ("user", "assistant")[n % 2], "content": it} for n, it in enumerate(texts)]))
    target = "--model", HOSTILE[0], "--to", "anthropic", "--token-cap", 2000, "--redact", "--user-text", HOSTILE[1]
    done = handoff_command("prepare", log, "--db", tmp_path / "a.db", *target, "--report", path)
    assert json.loads(done.stdout)["messages"] and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert token[4:] not in path.read_text()

    def drive(page):
        press, rows = page.keyboard.press, page.locator("#list details")
        assert HOSTILE[0] in page.inner_text("h1") and HOSTILE[1] in page.text_content("#request")
        assert page.inner_text("#found").startswith("10,000 of 10,000")
        assert page.evaluate("document.querySelectorAll('*').length") < 2000
        while page.evaluate("document.activeElement.id") != "strip":
            press("Tab")
        press("Enter")
        for index, text in enumerate(HOSTILE):
            assert rows.nth(index).locator("pre").inner_text() == text
            press("ArrowDown")
            press("Enter")
        assert page.evaluate("[window.taken, document.querySelectorAll('img, link').length]") == [None, 0]

        press("/")
        page.keyboard.type("#5002")
        assert rows.count() == 1 and "too large" in rows.inner_text()
        page.click("#kept-back button")
        press("Enter")
        assert rows.count() == 1 and rows.locator("pre mark").inner_text().startswith("[REDACTED:github")
        page.click(".fates button:has-text('last assistant message')")
        assert rows.count() == 1 and "\\u001b[2J \\u202e done" in rows.inner_text()
        page.select_option("#fate", "")
        page.select_option("#kind", "assistant")
        page.click("#next")
        assert page.inner_text("#page") == "Page 2 of 100" and rows.first.inner_text().startswith("#102")

        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light

    in_chromium(path, drive)


async def test_a_stored_handoff_is_listed_and_its_page_stays_redacted_and_erased(api, tmp_path):
    token, path = "ghp_" + made_up(36), tmp_path / "page.html"
    thread = await api.thread(user(f"Use {token}"), assistant("A regrettable remark."), user("Go."), title=token)
    prepared = await api.prepare(thread, {"redact": True})
    await api.EraseItem(thread_id=thread, item_id="#2")

    async def run(*arguments):
        return await anyio.to_thread.run_sync(lambda: handoff_command(*arguments, "--server", api.address).stdout)

    shown = await run("handoffs", "show", thread, "--report", path)
    assert "gpt-4o as openai-chat: prepared, redacted" in shown and "#3" in shown
    page = path.read_text()
    assert token[4:] not in page and "regrettable" not in page and "Use [REDACTED:" in page and "[erased]" in page
    assert prepared["handoff_id"] in await run("handoffs", "list", thread)


async def stored_page(api, thread, handoff_id, path):
    found = await api.backend.call("GetHandoff", GetHandoffRequest(thread_id=thread, handoff_id=handoff_id))
    await write_page(api.backend, path, found.handoff)
    return path.read_text()


async def test_a_secret_that_only_the_request_gave_away_is_not_shown(api, tmp_path):
    password = made_up(18)
    thread = await api.thread(user(f"I typed {password} there."), assistant("An ordinary reply."))
    prepared = await api.prepare(thread, {"redact": True}, user_text=f"It is postgres://me:{password}@db/shop")
    assert password not in prepared["text"]
    assert password in (await api.ThreadRead(thread_id=thread, item_id="#1", redact=True))["items"][0]["text"]
    page = await stored_page(api, thread, prepared["handoff_id"], tmp_path / "page.html")
    assert password not in page and "An ordinary reply." in page


async def test_a_record_of_the_first_release_has_a_page(tmp_path):
    async with running(shutil.copy(ROOT / "tests/store/releases/0.1.0/handoff.db", tmp_path)) as api:
        (found,) = (await api.ListHandoffs(thread_id="shop"))["handoffs"]
        page = await stored_page(api, "shop", found["handoff_id"], tmp_path / "page.html")
    assert "recorded no target" in page and "菜单" in page


def test_the_page_cannot_replace_a_log(capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["prepare", "log.json", "--model", "gpt-4o", "--to", "text", "--report", "log.json"])
    assert "does not end in .html" in capsys.readouterr().err


@pytest.mark.parametrize("format", FORMAT_NAMES)
def test_a_request_of_any_format_reads_as_text_in_order(format):
    said = [("system", "Be\nbrief."), ("user", 'Say "hi"\ntwice.'), ("assistant", "Hi,\nhi.")]
    messages = [{"role": role, "content": text} for role, text in said]
    payload = hand_off(messages, model="gpt-5.5", to=format, user_text="Once\nmore.").payload
    read = "".join(text for _, text in request_blocks(json.dumps(payload)))
    places = [read.index(text) for text in (*(text for _, text in said), "Once\nmore.")]
    assert places == sorted(places)
