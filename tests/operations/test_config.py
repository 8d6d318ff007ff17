import re

import pytest

from handoff_service.config import Settings, load_settings, setting_types
from handoff_service.core.budget.profile import TEMPLATES, ModelOverride
from handoff_service.core.serialise import field_defaults, field_types
from tests.support.needs import ROOT
from tests.support.service import fails

TEXT = '# réglages\r\n\r\nlisten = "localhost:1"\r\n[limits]\r\nquery_chars = 7\r\n'


@pytest.fixture
def load(tmp_path):
    def loaded(content="", **environ):
        file = tmp_path / "config.toml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(file, environ)

    return loaded


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_from_any_editor(load, encoding):
    settings = load(TEXT.encode(encoding))
    assert (settings.listen, settings.limits.query_chars) == ("localhost:1", 7)
    assert load("".encode(encoding)) == Settings()


@pytest.mark.parametrize("template", ["", *TEMPLATES])
def test_each_template_that_a_request_may_name_is_a_setting(load, template):
    assert load(f'[models.a]\ntemplate = "{template}"').models["a"].template == template


def test_where_the_file_is_found(home, tmp_path):
    assert load_settings(None, {}) == Settings()
    (home / ".config/handoff").mkdir(parents=True)
    for number, file in enumerate((home / ".config/handoff/config.toml", home / "named.toml", tmp_path / "given.toml")):
        file.write_text(f"cache_bytes = {number}")
    named = {"HANDOFF_CONFIG": "~/named.toml"}
    found = [load_settings(None, {}), load_settings(None, named), load_settings(tmp_path / "given.toml", named)]
    assert [settings.cache_bytes for settings in found] == [0, 1, 2]
    for path in (tmp_path / "absent.toml", tmp_path, "~no-such-user/config.toml"):
        with fails("BAD_CONFIG", re.escape(str(path))):
            load_settings(path, {})


def test_variables_outrank_the_file_and_complete_it(load):
    settings = load(
        'server = "localhost:1"\nrequire_keys = true\n[tls]\ncert_file = "c"\n'
        "[limits]\nquery_chars = 7\njson_depth = 9",
        HANDOFF_LIMITS_QUERY_CHARS="1_000",
        HANDOFF_TLS_KEY_FILE="k",
        HANDOFF_INSECURE="Yes",
        HANDOFF_LOG_LEVEL="DEBUG",
        HANDOFF_SHUTDOWN_SECONDS="1.5",
        HANDOFF_API_KEY="007\r\n",
        HANDOFF_REQUIRE_KEYS="",
        HANDOFF_DB="mine.db",
    )
    assert (settings.limits.query_chars, settings.limits.json_depth, settings.tls.key_file) == (1000, 9, "k")
    assert (settings.insecure, settings.log_level, settings.shutdown_seconds) == (True, "debug", 1.5)
    assert (settings.api_key, settings.require_keys, settings.db, settings.server) == ("007", True, "mine.db", "")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("lisen = 1", "unknown key 'lisen'"),
        ("[limits]\nitems = 1", "limits has an unknown key 'items'"),
        ('[models."a"]\nwindow = 1', "unknown key 'window'"),
        ('require_keys = "false"', "require_keys must be of type bool"),
        ("limits = 3", "limits must be of type dict"),
        ("[limits]\ncalls_per_minute = 0", "limits.calls_per_minute must be above 0"),
        ("[limits]\nlog_bytes = true", "limits.log_bytes must be of type int"),
        ("[models.a]\nsafety_factor = nan", 'models."a".safety_factor must be above 0'),
        ("[models.a]\ncontext_window = -1", "context_window must be above 0"),
        ('[models.a]\ntemplate = "zz"', 'models."a".template must be one of mistral'),
        ("shutdown_seconds = inf", "shutdown_seconds must be 0 or more"),
        ('log_level = "loud"', "one of debug, info"),
        ('[tls]\ncert_file = "c"', "both cert_file and key_file"),
        ("\napi_key = hunter2", "not valid TOML.*line 2"),
        ('api_key = ["hunter2"]', "api_key must be of type str"),
        ('db = "hunter2é"'.encode("latin-1"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_is_refused_by_name_without_its_values(load, content, problem):
    with fails("BAD_CONFIG", f"config.toml: .*{problem}") as caught:
        load(content, HANDOFF_CACHE_BYTES="1")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("HANDOFF_REQUIRE_KEY", "true", "did you mean HANDOFF_REQUIRE_KEYS"),
        ("HANDOFF_PORT", "80", "unknown variable"),
        ("HANDOFF_REQUIRE_KEYS", "ture", "true or false"),
        ("HANDOFF_CACHE_BYTES", "64MB", "a whole number"),
        ("HANDOFF_CACHE_BYTES", "-1", "0 or more"),
        ("HANDOFF_LIMITS_JSON_DEPTH", "0", "above 0"),
        ("HANDOFF_TLS_KEY_FILE", "k", "both cert_file and key_file"),
    ],
)
def test_a_bad_variable_is_refused_by_name(name, value, problem):
    with fails("BAD_CONFIG", f"{name}.*{problem}|{problem} {name}"):
        load_settings(None, {name: value})


def test_the_variables_that_kubernetes_adds_for_a_service_are_not_ours():
    added = ("HANDOFF_SERVICE_HOST", "HANDOFF_PORT", "HANDOFF_PORT_7420_TCP_ADDR", "HANDOFF_DB_SERVICE_PORT_SQL")
    environ = dict.fromkeys(("KUBERNETES_SERVICE_HOST", *added), "x")
    assert load_settings(None, environ) == Settings()
    with fails("BAD_CONFIG", "HANDOFF_LISEN"):
        load_settings(None, environ | {"HANDOFF_LISEN": "x"})


def test_no_two_settings_share_a_variable():
    names = ["_".join(keys) for keys, _ in setting_types()]
    assert len(names) == len(set(names))


def test_secrets_are_not_in_the_repr():
    assert "hunter2" not in repr(Settings(db="postgresql://u:hunter2@h/d", api_key="hunter2"))


def documented():
    """By table, each key with the default that the page gives. A heading names the tables that its rows are in."""
    rows, tables = {}, [()]
    for line in (ROOT / "docs/configuration.md").read_text().splitlines():
        if line.startswith("## "):
            tables = [tuple(name.split(".")) for name in re.findall(r"`\[(.+?)\]`", line)] or [()]
        elif row := re.match(r"\| `(\w+)` \| (.*?) ?\|", line):
            rows |= {(*table, row[1]): row[2] for table in tables}
    return rows


def test_the_page_lists_every_setting_and_no_other():
    settings = {keys for keys, _ in setting_types()} - {("models",)}
    assert set(documented()) == settings | {("models", '"ID"', name) for name in field_types(ModelOverride)}


def test_the_page_gives_the_real_defaults():
    for keys, shown in documented().items():
        table = Settings
        for key in keys[:-1]:
            table = ModelOverride if keys[0] == "models" else field_types(table)[key]
        value = field_defaults(table).get(keys[-1])
        if isinstance(value, bool | str) and value != "":
            assert shown == f"`{str(value).lower()}`", keys
        elif isinstance(value, int | float):
            number, _, unit = shown.replace(",", "").partition(" ")
            assert float(number) * {"": 1, "MiB": 2**20}[unit] == value, keys
        else:
            assert shown == "", keys
