"""Keys, and clients that hold them."""

from contextlib import asynccontextmanager

from handoff_service.config import Settings
from handoff_service.rpc.backend import open_backend
from handoff_service.usecases.common.access import create_key
from handoff_service.usecases.common.service import Scope
from tests.support.service import Api


async def new_secret(api, tenant="acme", scopes=tuple(Scope)):
    return (await create_key(api.service, tenant, scopes))[1]


@asynccontextmanager
async def holding(secret, address, **settings):
    async with open_backend(Settings(server=address, api_key=secret, **settings)) as backend:
        yield Api(backend, address)
