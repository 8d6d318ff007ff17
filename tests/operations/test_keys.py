import json
import os
from datetime import timedelta
from pathlib import Path

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from handoff_service.core.limits import Limits
from handoff_service.usecases.common import access
from handoff_service.usecases.common.rates import Rates
from handoff_service.usecases.common.service import Scope, now
from tests.operations.callers import holding, new_secret
from tests.support.service import fails, handoff_command, running, server_process, user


def test_a_key_from_the_command_works_until_it_is_revoked(tmp_path):
    db = tmp_path / "keys.db"
    secret = handoff_command("keys", "create", "--db", db, "--tenant", "acme", "--name", "ci").stdout.strip()
    other = json.loads(handoff_command("keys", "create", "--db", db, "--scope=read", "--days=2", "--json").stdout)
    assert (other["tenant"], other["scopes"]) == ("default", ["read"]) and other["expire_time"] > other["create_time"]
    (key,) = json.loads(handoff_command("keys", "list", "--db", db, "--tenant", "acme", "--json").stdout)["keys"]
    assert (key["name"], key["scopes"], key["expire_time"]) == ("ci", ["read", "write"], None)

    with server_process(db, "--require-keys") as server:

        def threads():
            return handoff_command(
                "threads", "--server", server.address, env=os.environ | {"HANDOFF_API_KEY": secret}, check=False
            )

        assert threads().returncode == 0
        stored = b"".join(path.read_bytes() for path in tmp_path.glob("keys.db*"))
        assert access.secret_hash(secret).encode() in stored and secret.encode() not in stored
        handoff_command("keys", "revoke", key["key_id"], "--db", db)
        assert "[UNAUTHENTICATED]" in threads().stderr
    listed = handoff_command("keys", "list", "--db", db).stdout
    assert other["key_id"] in listed and key["key_id"] not in listed and other["secret"] not in listed


def test_keys_are_not_made_in_a_local_database_when_a_server_was_meant(home):
    done = handoff_command("keys", "create", env=os.environ | {"HANDOFF_SERVER": "127.0.0.1:0"}, check=False)
    assert done.returncode == 1 and "--db" in done.stderr
    assert not list(Path(home).rglob("*.db"))


@pytest.mark.both_stores
async def test_revoking_a_key_ends_its_tokens_on_every_server(database):
    async with running(database, require_keys=True) as one, running(database, require_keys=True) as two:
        secret, colleague = await new_secret(one), await new_secret(one)
        async with holding(secret, one.address) as api:
            thread = await api.thread(user("hello"))
            token = (await api.prepare(thread, read_token_seconds=600))["read_token"]
            kept = (await api.prepare(thread, read_token_seconds=600, secret=colleague))["read_token"]
        for held in (secret, token):
            assert (await two.ThreadRead(held, thread_id=thread))["items"]
        await access.revoke_key(one.service, secret)
        for held in (secret, token):
            with fails("UNAUTHENTICATED"):
                await two.ThreadRead(held, thread_id=thread)
        for held in (colleague, kept):
            assert (await two.ThreadRead(held, thread_id=thread))["items"]
        with fails("KEY_NOT_FOUND") as caught:
            await access.revoke_key(one.service, secret)
        assert secret not in str(caught.value)


@pytest.mark.both_stores
async def test_keys_and_tokens_expire(api, monkeypatch):
    _, secret = await access.create_key(api.service, "default", [Scope.READ], days=1)
    thread = await api.thread(user("hello"))
    token = (await api.prepare(thread, read_token_seconds=3600))["read_token"]
    for held, hours in ((token, 2), (secret, 25)):
        assert (await api.ThreadRead(held, thread_id=thread))["items"]
        monkeypatch.setattr(access, "now", lambda hours=hours: now() + timedelta(hours=hours))
        with fails("UNAUTHENTICATED"):
            await api.ThreadRead(held, thread_id=thread)
    assert await access.list_keys(api.service) == []


async def test_a_wrong_key_is_refused_even_where_none_is_needed(api):
    for secret in ("hk_wrong", "", "hk_é", "hk_a\nb"):
        with fails("UNAUTHENTICATED"):
            await api.ListThreads(secret)


async def test_a_bad_key_is_not_made(api):
    for fields in (
        {"tenant": ""},
        {"tenant": " a"},
        {"tenant": "a\x1b"},
        {"name": "x" * 201},
        {"days": 0},
        {"days": 10**9},
    ):
        with fails("INVALID_ARGUMENT"):
            await access.create_key(api.service, **{"tenant": "acme", "scopes": [Scope.READ]} | fields)


def test_a_bucket_holds_a_minute_of_calls_and_its_hint_is_right():
    rates = Rates(calls_per_minute=6)
    for clock in (0, 3600):  # an hour of rest saves up no more than a minute does
        for _ in range(6):
            rates.spend("a", clock)
        for later, hint in ((0, "10"), (9.5, "1")):
            with fails("RATE_LIMITED") as caught:
                rates.spend("a", clock + later)
            assert caught.value.metadata["retry_after_seconds"] == hint
        rates.spend("a", clock + 10)
        with fails("RATE_LIMITED"):
            rates.spend("a", clock + 10)


async def test_a_key_over_its_rate_is_told_when_to_retry_and_others_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(access, "monotonic", lambda: 0.0)
    async with running(tmp_path / "db", limits=Limits(calls_per_minute=2)) as api:
        busy, quiet = await new_secret(api), await new_secret(api)
        for _ in range(2):
            await api.ListThreads(busy)
        async with grpc.aio.insecure_channel(api.address) as channel:
            call = channel.unary_unary("/handoff.v1.HandoffService/ListThreads")
            with pytest.raises(grpc.aio.AioRpcError) as caught:
                await call(b"", metadata=[("authorization", f"Bearer {busy}")])
        assert caught.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        status, hint = Status.FromString(caught.value.trailing_metadata()["grpc-status-details-bin"]), RetryInfo()
        assert status.details[1].Unpack(hint) and hint.retry_delay.seconds == 30
        for secret in (quiet, None, None, None):
            assert (await api.ListThreads(secret))["threads"] == []
