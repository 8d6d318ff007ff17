"""Access, for every RPC in the descriptors. One that needs a new field filled in fails here until it is given one."""

import pytest

from handoff_service.config.context import ContextSettings
from handoff_service.config.knowledge import KnowledgeSettings
from handoff_service.config.summaries import SummarySettings
from handoff_service.rpc.dispatch import METHODS
from handoff_service.usecases.common.access import revoke_key
from handoff_service.usecases.common.service import Scope
from tests.operations.callers import holding, new_secret
from tests.operations.every_rpc import PLAUSIBLE, PRIVATE, RPCS, absent, answer, names_something, seed
from tests.support.fake_model import fake_model
from tests.support.service import running

OPEN_TO_TOKENS = {"ThreadRead", "ThreadSearch", "AnswerToolCall"}


@pytest.fixture
async def server(database, monkeypatch):
    with fake_model() as model:
        monkeypatch.setitem(PLAUSIBLE, "base_url", model.endpoint().base_url)
        all_on = {
            "context": ContextSettings(compact=model.endpoint()),
            "summaries": SummarySettings(utility=model.endpoint(), background=False),
            "knowledge": KnowledgeSettings(allow_proposals=True, curate_every=0),
        }
        async with running(database, require_keys=True, **all_on) as served:
            yield served


@pytest.fixture
async def owner(server):
    async with holding(await new_secret(server, "owner"), server.address) as api:
        yield api


async def holdings(api, names):
    entries = await api.ListEntries(project=names["project"])
    return await api.export(names["thread_id"]), await api.ListThreads(), entries


def test_every_rpc_in_the_protos_is_served():
    assert sorted(rpc.name for rpc in RPCS) == sorted(METHODS)


async def test_without_a_valid_key_every_rpc_gives_one_and_the_same_refusal(server, owner):
    names = await seed(owner)
    before = await holdings(owner, names)
    revoked = await new_secret(server, "owner")
    await revoke_key(server.service, revoked)
    answers = set()
    for secret in ("", "hk_wrong", revoked):
        async with holding(secret, server.address) as caller:
            answers |= {await answer(caller, rpc, asked) for rpc in RPCS for asked in (names, absent(names))}
    assert [reason for reason, _ in answers] == ["UNAUTHENTICATED"]
    assert await holdings(owner, names) == before


@pytest.mark.both_stores
async def test_to_another_tenant_nothing_exists(server, owner):
    names = await seed(owner)
    before = await holdings(owner, names)
    for rpc in RPCS:
        answers = []
        for number, asked in enumerate((names, absent(names))):
            async with holding(await new_secret(server, f"{rpc.name}-{number}"), server.address) as other:
                answers.append(await answer(other, rpc, asked))
        assert answers[0] == answers[1], rpc.name
        assert answers[0][0] != "INTERNAL" and PRIVATE not in answers[0][1], rpc.name
    assert await holdings(owner, names) == before


async def test_the_same_requests_do_reach_the_owners_data(owner):
    """Or the test above could pass on requests that are refused before any look-up."""
    blind = {}
    for rpc in RPCS:
        names = await seed(owner)
        before = await holdings(owner, names)
        missing, found = await answer(owner, rpc, absent(names)), await answer(owner, rpc, names)
        if names_something(rpc, names) and missing == found and await holdings(owner, names) == before:
            blind[rpc.name] = found
    assert not blind


@pytest.mark.both_stores
async def test_a_tenant_with_the_same_project_and_thread_names_stays_apart(server, owner):
    names = await seed(owner)
    before = await holdings(owner, names)
    for rpc in RPCS:
        async with holding(await new_secret(server, rpc.name), server.address) as other:
            await other.thread(thread_id=names["thread_id"], project=names["project"])
            reason, said = await answer(other, rpc, names, whole_project=True)
        assert reason != "INTERNAL" and PRIVATE not in said, rpc.name
    assert await holdings(owner, names) == before


async def test_a_read_token_reads_its_thread_and_does_nothing_else(server, owner):
    names = await seed(owner)
    own = await owner.thread({"kind": "ITEM_KIND_USER_MESSAGE", "text": "launch code"}, project=names["project"])
    token = (await owner.prepare(own, read_token_seconds=600))["read_token"]
    before = await holdings(owner, names), await owner.export(own)
    async with holding(token, server.address) as reader:
        for rpc in RPCS:
            beyond = await answer(reader, rpc, names)
            assert beyond[0] == "PERMISSION_DENIED" and beyond == await answer(reader, rpc, absent(names)), rpc.name
            reason, _ = await answer(reader, rpc, names | {"thread_id": own})
            assert reason == ("OK" if rpc.name in OPEN_TO_TOKENS else "PERMISSION_DENIED"), rpc.name
            _, said = await answer(reader, rpc, names | {"thread_id": own}, whole_project=True)
            assert "Noted" not in said, rpc.name
    assert (await holdings(owner, names), await owner.export(own)) == before


async def test_a_read_key_changes_nothing_and_a_write_key_deletes_no_thread(server, owner):
    names = await seed(owner)
    before = await holdings(owner, names)
    async with holding(await new_secret(server, "owner", [Scope.READ]), server.address) as reader:
        reasons = {rpc.name: (await answer(reader, rpc, names))[0] for rpc in RPCS}
    assert (reasons["ExportThread"], reasons["Append"]) == ("OK", "PERMISSION_DENIED")
    assert await holdings(owner, names) == before

    async with holding(await new_secret(server, "owner", [Scope.WRITE]), server.address) as writer:
        reasons = {rpc.name: (await answer(writer, rpc, names))[0] for rpc in RPCS}
    assert reasons["Append"] == "OK"
    assert reasons["DeleteThread"] == reasons["PruneThread"] == reasons["EraseItem"] == "PERMISSION_DENIED"

    async with holding(await new_secret(server, "owner", [Scope.DELETE]), server.address) as janitor:
        assert not [rpc.name for rpc in RPCS if PRIVATE in (await answer(janitor, rpc, names))[1]]
