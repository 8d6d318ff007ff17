import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.service import running

pytest_plugins = ["tests.support.databases"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty home folder, so that no test meets a real config file, database or agent log."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("HANDOFF_", "XDG_", "CODEX_", "CLAUDE_", "GEMINI_", "PI_", "OPENCODE_", "OTEL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
async def api(database):
    async with running(database) as served:
        yield served
