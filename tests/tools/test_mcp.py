import asyncio
import re
import ssl

import httpx2
import pytest

from handoff_service.models.tokens import count_tokens
from handoff_service.usecases.common.access import create_key
from handoff_service.usecases.common.service import DEFAULT_TENANT, Scope
from tests.operations.test_listening import certificate
from tests.support.needs import shared
from tests.support.service import assistant, handoff_command, user
from tests.tools.connect import HANDOFF_MCP, call, http_server, over_http, started

PROPOSALS = {"HANDOFF_KNOWLEDGE_ALLOW_PROPOSALS": "true"}
LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.fixture(params=["--db", "--server"])
def where(request, api, database):
    return [request.param, database if request.param == "--db" else api.address]


async def token_for(api, thread, seconds=3600):
    return (await api.prepare(thread, user_text="Go.", read_token_seconds=seconds))["read_token"]


async def status_of(url, **headers):
    async with httpx2.AsyncClient(timeout=120, trust_env=False) as http:
        accept = {"accept": "application/json, text/event-stream"}
        return (await http.post(url, json=LIST_TOOLS, headers=accept | headers)).status_code


async def omitted_item(api, thread, handoff):
    """The longest omitted item that has a name of its own, and that name."""
    texts, page = {}, {"next_after_position": 0}
    while "next_after_position" in page:
        after = page["next_after_position"]
        page = await api.ThreadRead(thread_id=thread, after_position=after, max_chars_per_item=50_000)
        texts |= {item["position"]: item["text"] for item in page["items"]}
    everything = "\n".join(texts.values()) + handoff["text"]
    omitted = [p for part in handoff["omitted"] for p in range(part["first"], part["last"] + 1) if p in texts]
    for position in sorted(omitted, key=lambda p: -len(texts[p])):
        names = (name for name in re.findall(r"[A-Za-z_]{8,}", texts[position]) if everything.count(name) == 1)
        if len(texts[position]) < 50_000 and (name := next(names, None)):
            return position, texts[position], name
    raise AssertionError("nothing was omitted")


async def test_the_client_finds_and_reads_back_an_omitted_item_of_a_real_log_over_both_transports(api, where):
    log = shared("logs/claude-code/ccl-deep-manifest-a7da6a22.jsonl").read_bytes()
    thread = (await api.import_log(log))["thread_id"]
    handoff = await api.prepare(thread, user_text="Go on.", token_cap=4000, read_token_seconds=3600)
    position, whole, name = await omitted_item(api, thread, handoff)

    async def find_and_read(client):
        found = await call(client, "thread_search", thread_id=thread, query=name)
        item_id, offset = re.search(r"^(#\d+) .*?text_offset=(\d+)", found, re.MULTILINE).groups()
        assert item_id == f"#{position}"
        assert name in await call(client, "thread_read", thread_id=thread, item_id=item_id, text_offset=offset)
        pieces, more = [], ["", 0]
        while more:
            text = await call(client, "thread_read", thread_id=thread, item_id=item_id, text_offset=more[1])
            assert count_tokens(text) <= 2000
            pieces.append(text.partition("\n")[2].rpartition("\n")[0])
            more = re.search(r"more: text_offset=(\d+)$", text)
        assert "".join(pieces) == whole and len(pieces) > 1

    options = [*where, "--context-window", 16_000]
    async with started([*HANDOFF_MCP, *options]) as client:
        await find_and_read(client)
    async with http_server(*options) as url:
        for mode in ("auto", "legacy"):
            async with over_http(url, handoff["read_token"], mode=mode) as client:
                await find_and_read(client)


async def test_the_tools_are_read_only_and_a_mistake_is_a_result(api, database):
    thread = await api.thread(user("Fix the build."))
    async with started([*HANDOFF_MCP, "--db", database]) as client:
        tools = (await client.list_tools()).tools
        hints = {tool.name: tool.annotations.read_only_hint for tool in tools}
        assert hints == {"thread_read": True, "thread_search": True}
        loose = {"item_id": 1, "text_offset": None, "max_chars_per_item": "99999999999"}
        assert "Fix the build." in await call(client, "thread_read", thread_id=thread, **loose)
        assert "#1 to #1" in await call(client, "thread_read", is_error=True, thread_id=thread, item_id="#7")
        assert "give thread_id" in await call(client, "thread_search", is_error=True, query="build")
        assert "absent" in await call(client, "thread_search", is_error=True, thread_id="absent", query="build")
        assert "unknown tool" in await call(client, "knowledge_propose", is_error=True, thread_id=thread)


async def test_a_server_for_one_thread_opens_no_other(api, database):
    thread, other = await api.thread(user("mine")), await api.thread(user("secret"))
    async with started([*HANDOFF_MCP, "--db", database, "--thread", thread]) as client:
        assert "mine" in await call(client, "thread_read", item_id="#1")
        assert thread in await call(client, "thread_read", is_error=True, thread_id=other, item_id="#1")


async def test_http_needs_a_live_token_which_opens_no_other_thread(api, where):
    thread, other = [await api.thread(user(text), assistant("Yes."), project="shop") for text in ("mine", "secret")]
    token, brief = await token_for(api, thread), await token_for(api, thread, seconds=1)
    # The server's own secret opens the other thread, and must not stand in for a caller's.
    async with http_server(*where, "--whole-project", HANDOFF_API_KEY=await token_for(api, other)) as url:
        assert await status_of(url) == 401
        for header in ("Bearer", "Bearer wrong", f"Basic {token}", token, b"Bearer \xff"):
            assert await status_of(url, authorization=header) == 401, header
        assert await status_of(url, authorization=f"bearer {token}") == 200
        assert await status_of(url, authorization=f"Bearer {token}", origin="https://example.com") == 403
        async with over_http(url, token) as client:
            assert "mine" in await call(client, "thread_read", item_id="#1")
            assert "own thread" in await call(client, "thread_read", is_error=True, thread_id=other, item_id="#1")
            assert "own thread" in await call(client, "thread_search", is_error=True, thread_id=other, query="secret")
            assert "No match" in await call(client, "thread_search", thread_id=thread, query="secret")
        async with asyncio.timeout(120):
            while await status_of(url, authorization=f"Bearer {brief}") != 401:
                await asyncio.sleep(0.2)
        await api.DeleteThread(thread_id=thread)
        assert await status_of(url, authorization=f"Bearer {token}") == 401


async def test_over_https_a_key_opens_its_tenants_threads_and_a_read_token_proposes_nothing(api, database, tmp_path):
    thread, tls = await api.thread(user("mine"), project="shop"), certificate(tmp_path, "mcp")
    own, foreign = [(await create_key(api.service, tenant, [Scope.WRITE]))[1] for tenant in (DEFAULT_TENANT, "other")]
    variables = {"HANDOFF_TLS_CERT_FILE": tls.cert_file, "HANDOFF_TLS_KEY_FILE": tls.key_file, **PROPOSALS}
    trust = ssl.create_default_context(cafile=tls.ca_file)
    async with http_server("--db", database, **variables) as url:
        assert url.startswith("https://")
        for secret, reads, writes in [
            (own, True, True),
            (await token_for(api, thread), True, False),
            (foreign, False, False),
        ]:
            async with over_http(url, secret, trust) as client:
                await call(client, "thread_read", is_error=not reads, thread_id=thread, item_id="#1")
                await call(
                    client, "knowledge_propose", is_error=not writes, thread_id=thread, title="T", text="A note."
                )


async def test_a_model_proposes_a_note_only_where_the_operator_allows(api, database):
    thread = await api.thread(user("Always use pnpm."), project="shop")
    note = {"thread_id": thread, "title": "Packages", "text": "Use pnpm.", "category": "preference", "item_id": 1}
    async with started([*HANDOFF_MCP, "--server", api.address], **PROPOSALS) as client:
        assert "allow_proposals" in await call(client, "knowledge_propose", is_error=True, **note)
    assert (await api.ListEntries(project="shop"))["entries"] == []
    async with started([*HANDOFF_MCP, "--db", database], **PROPOSALS) as client:
        assert (await client.list_tools()).tools[-1].annotations.read_only_hint is False
        assert "Noted" in await call(client, "knowledge_propose", **note)
    (entry,) = (await api.ListEntries(project="shop"))["entries"]
    assert (entry["text"], entry["author"]) == ("Always use pnpm.", "ENTRY_AUTHOR_MODEL")


async def test_an_address_that_cannot_serve_is_refused_in_one_line(api, database):
    port = api.address.rpartition(":")[2]  # taken, so that nothing can listen there whatever the rule does
    for address, advice in [(f"0.0.0.0:{port}", "TLS"), (api.address, "give a free"), ("7421", "HOST:PORT")]:
        done = handoff_command("mcp", "--db", database, "--listen", address, check=False)
        assert done.returncode == 1 and advice in done.stderr and done.stderr.count("\n") == 1, done.stderr


def test_the_server_ends_with_its_input_and_prints_nothing_else(database):
    done = handoff_command("mcp", "--db", database, input="")
    assert (done.stdout, done.stderr) == ("", "")
