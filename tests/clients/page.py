"""The examples in docs/clients.md and docs/quickstart.md."""

import re

from tests.support import needs


def blocks(language, name="clients.md"):
    return re.findall(rf"^```{language}\n(.*?)^```", (needs.ROOT / "docs" / name).read_text(), re.S | re.M)


def program(language, name="clients.md"):
    """One language's examples as one program, and the lines that the page says it prints."""
    code = "\n".join(blocks(language, name))
    return code, re.findall(r"(?:#|//) prints (.*)", code)


def environment(server, providers):
    """Every SDK goes to the stand-in, and the Agents SDK sends no traces."""
    keys = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "unused")
    urls = {"ANTHROPIC_BASE_URL": providers, "OPENAI_BASE_URL": f"{providers}/v1"}
    return keys | urls | {"HANDOFF_SERVER": server, "OPENAI_AGENTS_DISABLE_TRACING": "1"}
