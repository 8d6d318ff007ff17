"""Settings: one TOML file, then `HANDOFF_*` variables. An unknown key in either is refused."""

import math
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from platformdirs import user_config_path, user_data_path

from handoff_service.config.context import ContextSettings
from handoff_service.config.knowledge import KnowledgeSettings
from handoff_service.config.redaction import RedactionSettings
from handoff_service.config.server import LogLevel, MetricsSettings, TlsSettings
from handoff_service.config.summaries import SummarySettings
from handoff_service.core.budget.profile import TEMPLATES, ModelOverride
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import MIB, Limits
from handoff_service.core.serialise import RecordError, field_types, is_record, load
from handoff_service.core.text import text_encoding

_PREFIX = "HANDOFF_"
_FILE_VARIABLE = "HANDOFF_CONFIG"
_MOST_WORKERS = 256
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
# What Kubernetes gives every pod once a Service is named "handoff" or "handoff-…".
_FROM_KUBERNETES = re.compile(r"HANDOFF_(\w+_)?(SERVICE_HOST|SERVICE_PORT\w*|PORT|PORT_\d+_\w+)")


@dataclass(frozen=True, slots=True)
class Settings:
    """All settings, from the config file, the environment and the command line."""

    db: str = field(default="", repr=False)
    listen: str = "127.0.0.1:7420"
    workers: int = 1
    server: str = ""
    api_key: str = field(default="", repr=False)
    require_keys: bool = False
    insecure: bool = False
    log_level: LogLevel = LogLevel.INFO
    shutdown_seconds: float = 20.0
    cache_bytes: int = 64 * MIB
    tls: TlsSettings = field(default_factory=TlsSettings)
    metrics: MetricsSettings = field(default_factory=MetricsSettings)
    limits: Limits = field(default_factory=Limits)
    models: dict[str, ModelOverride] = field(default_factory=dict)
    context: ContextSettings = field(default_factory=ContextSettings)
    summaries: SummarySettings = field(default_factory=SummarySettings)
    knowledge: KnowledgeSettings = field(default_factory=KnowledgeSettings)
    redaction: RedactionSettings = field(default_factory=RedactionSettings)

    def __post_init__(self) -> None:
        if "\0" in self.db:
            raise RecordError("db must hold no NUL character")
        if not 1 <= self.workers <= _MOST_WORKERS:
            raise RecordError(f"workers must be from 1 to {_MOST_WORKERS}")
        for name in ("shutdown_seconds", "cache_bytes"):
            if not 0 <= getattr(self, name) < math.inf:
                raise RecordError(f"{name} must be 0 or more")
        models = {f'models."{model}"': asdict(override) for model, override in self.models.items()}
        for table, values in {"limits": asdict(self.limits), **models}.items():
            for name, value in values.items():
                if type(value) in (int, float) and not 0 < value < math.inf:
                    raise RecordError(f"{table}.{name} must be above 0")
                if name == "template" and value and value not in TEMPLATES:
                    raise RecordError(f"{table}.{name} must be one of {', '.join(TEMPLATES)}")

    @property
    def database(self) -> str:
        return self.db or str(data_folder() / "handoff.db")


def data_folder() -> Path:
    return user_data_path("handoff")


def load_settings(path: Path | None, environ: Mapping[str, str]) -> Settings:
    """Without `path`, the file is the one in `HANDOFF_CONFIG`, else `config.toml` in the user's config folder."""
    named = path or environ.get(_FILE_VARIABLE)
    file = Path(os.path.expanduser(named)) if named else user_config_path("handoff") / "config.toml"
    values = _read(file) if named or file.exists() else {}
    variables = _variables(environ)
    if ("db",) in variables:  # as `--db` does, it outranks a `server` in the file
        values.pop("server", None)
    for keys, value in variables.items():
        values = _with(values, keys, value)
    try:
        return load(Settings, values)
    except RecordError as error:
        near = [_variable(keys) for keys in variables if _concerns(error, keys)]
        sources = [f"config file {file}"] * file.exists() + near
        raise HandoffError(Reason.BAD_CONFIG, f"{' or '.join(sources)}: {error}") from None


def setting_types(cls: type = Settings) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each setting's tables and key, with its type."""
    for name, hint in field_types(cls).items():
        if is_record(hint):
            yield from (((name, *keys), leaf) for keys, leaf in setting_types(hint))
        else:
            yield (name,), hint


def _read(file: Path) -> dict[str, Any]:
    try:
        data = file.read_bytes()
        return tomllib.loads(data.decode(text_encoding(data)))
    except OSError as error:
        problem = error.strerror
    except UnicodeDecodeError:
        problem = "it is not Unicode text: save it as UTF-8"
    except (ValueError, RecursionError) as error:
        problem = f"it is not valid TOML: {error}"
    raise HandoffError(Reason.BAD_CONFIG, f"config file {file}: {problem}")


def _variable(keys: tuple[str, ...]) -> str:
    return _PREFIX + "_".join(keys).upper()


def _variables(environ: Mapping[str, str]) -> dict[tuple[str, ...], object]:
    """An empty variable counts as unset."""
    known = {_variable(keys): (keys, hint) for keys, hint in setting_types() if isinstance(hint, type)}
    values = {}
    for name, text in environ.items():
        if not name.startswith(_PREFIX) or name == _FILE_VARIABLE or not text.strip():
            continue
        if name in known:
            keys, hint = known[name]
            values[keys] = _parsed(name, text.strip(), hint)
        elif not ("KUBERNETES_SERVICE_HOST" in environ and _FROM_KUBERNETES.fullmatch(name)):
            close = get_close_matches(name, [*known, _FILE_VARIABLE], n=1, cutoff=0.8)
            advice = f"did you mean {close[0]}?" if close else "unset it, or correct its name"
            raise HandoffError(Reason.BAD_CONFIG, f"unknown variable {name}: {advice}")
    return values


def _parsed(name: str, text: str, hint: Any) -> object:
    if issubclass(hint, str):
        return text if hint is str else text.lower()
    try:
        return _TRUTH[text.lower()] if hint is bool else hint(text)
    except (KeyError, ValueError):
        expected = {bool: "true or false", int: "a whole number"}.get(hint, "a number")
        raise HandoffError(Reason.BAD_CONFIG, f"{name} must be {expected}") from None


def _with(table: Any, keys: tuple[str, ...], value: object) -> Any:
    """What should be a table and is not stays as it is, to be refused."""
    if not keys:
        return value
    return table | {keys[0]: _with(table.get(keys[0], {}), keys[1:], value)} if isinstance(table, dict) else table


def _concerns(error: RecordError, keys: tuple[str, ...]) -> bool:
    """An error with no path is `Settings`' own, and starts with the setting's name."""
    return list(keys[: len(error.path)]) == error.path if error.path else error.problem.startswith(".".join(keys))
