"""The only place where an agent runs: namespaces with loopback alone, a temporary home, dummy keys and a mock model."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.agents.real import mock_model
from tests.support.needs import ROOT, require
from tests.support.terminal import Terminal

TOOLS = Path(os.environ.get("TOOLS_DIR", ROOT / ".tools"))
PROGRAMS = (TOOLS / ("agents-newest" if os.environ.get("AGENT_VERSIONS") == "newest" else "agents") / "bin").absolute()
URL = f"http://127.0.0.1:{mock_model.PORT}"
_IS_ROOT = os.geteuid() == 0


def _settings(project):
    """What each agent needs to use the mock model, and to stay off the network. The person trusts the project."""
    codex = f"""
        model_provider = "mock"
        model_providers.mock = {{name = "mock", base_url = "{URL}/v1", env_key = "MOCK_KEY", wire_api = "responses"}}
        projects."{project}".trust_level = "trusted"
        check_for_update_on_startup = false
        analytics.enabled = false
        features = {{daemon_auto_start = false, daemon_updates = false, in_app_updates = false, plugins = false}}
    """
    pi = {"baseUrl": f"{URL}/v1", "api": "openai-completions", "apiKey": "dummy"}
    pi["models"] = [{"id": "mock", "input": ["text", "image"]}]
    modalities = {"input": ["text", "image"], "output": ["text"]}
    opencode = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{URL}/v1", "apiKey": "dummy"},
        "models": {"mock": {"limit": {"context": 128_000, "output": 8_000}, "modalities": modalities}},
    }
    return {
        ".codex/config.toml": codex,
        ".pi/agent/models.json": {"providers": {"mock": pi}},
        ".pi/agent/settings.json": {"defaultProvider": "mock", "defaultModel": "mock"},
        ".config/opencode/opencode.json": {
            "model": "mock/mock",
            "enabled_providers": ["mock"],
            "autoupdate": False,
            "share": "disabled",
            "provider": {"mock": opencode},
        },
        project / "opencode.json": {"permission": {"*": "ask", "read": "allow"}},
        ".gemini/settings.json": {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "model": {"name": "gemini-2.5-pro"},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
        },
        ".gemini/trustedFolders.json": {str(project): "TRUST_FOLDER"},
    }


class Sandbox:
    """Runs commands in the namespaces of the process `pid`, with an environment built from nothing."""

    def __init__(self, folder, pid):
        self.folder, self.home, self.project = folder, folder / "home", folder / "project"
        self._enter = [shutil.which("nsenter"), f"--target={pid}", "--net", "--pid", "--mount"]
        self._enter += [] if _IS_ROOT else ["--user", "--preserve-credentials"]
        self.environment = {
            "PATH": f"{PROGRAMS}:{folder / 'bin'}",
            "HOME": str(self.home),
            "TMPDIR": str(self.home / "tmp"),
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(ROOT),
            "MOCK_KEY": "dummy",
            "GEMINI_API_KEY": "dummy",
            "GOOGLE_GEMINI_BASE_URL": URL,
            "PI_OFFLINE": "1",
            "PI_TELEMETRY": "0",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
        }
        for path in (self.home / "tmp", self.project, folder / "requests", folder / "bin"):
            path.mkdir(parents=True)
        for name in ("sh", "bash", "env", "cat", "sed", "ps", "uname"):  # and so no agent that this machine may have
            if program := shutil.which(name):
                (folder / "bin" / name).symlink_to(program)
        for name, content in _settings(self.project).items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def handoff(self, *arguments):
        """Run Handoff's command to its end, without a terminal."""
        command = self._inside([sys.executable, "-m", "handoff_service", *arguments])
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "encoding": "utf-8", "timeout": 600}
        done = subprocess.run(command, env=self.environment, **options)
        assert done.returncode == 0, done.stderr
        return done

    def terminal(self, command, variables=()):
        return Terminal(self._inside(command), self.environment | dict(variables))

    def script(self, calls, reply):
        """Forget the requests so far, and set what the model does next."""
        for path in (self.folder / "requests").iterdir():
            path.unlink()
        (self.folder / "script.json").write_text(json.dumps({"calls": calls, "reply": reply}))

    def requests(self):
        return [json.loads(path.read_text()) for path in sorted((self.folder / "requests").iterdir())]

    def _inside(self, command):
        return [*self._enter, shutil.which("env"), f"--chdir={self.project}", *map(str, command)]


@contextmanager
def sandbox(folder):
    """Leaving it ends every process that was started in it."""
    require((PROGRAMS / "opencode").exists(), "the coding agents")
    require(all(map(shutil.which, ("unshare", "nsenter", "ip"))), "unshare, nsenter and ip")
    unshare = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", *([] if _IS_ROOT else ["--map-root-user"])]
    command = [*unshare, sys.executable, mock_model.__file__, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        require(holder.stdout.readline() == b"ready\n", "the right to make network and process namespaces")
        (first,) = psutil.Process(holder.pid).children()
        yield Sandbox(folder, first.pid)
