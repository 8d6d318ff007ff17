"""A command loads only what it runs."""

import pkgutil
import subprocess
import sys
from importlib.metadata import version

import pytest

import handoff_service
from handoff_service.cli import commands, main
from tests.support import needs
from tests.support.service import handoff_command

RUN = "from handoff_service.cli.main import main; main()"


def loaded_by(code, *arguments):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)", *map(str, arguments)]
    return set(subprocess.check_output(command, text=True, cwd=needs.ROOT).splitlines()[-1].split())


def names_in(parser):
    return tuple(parser._subparsers._group_actions[0].choices)


def test_the_package_alone_loads_no_submodule():
    assert [name for name in loaded_by("import handoff_service") if name.startswith("handoff_service.")] == []


def test_every_exported_name_is_there_when_asked_for():
    assert [getattr(handoff_service, name).__name__ for name in handoff_service.__all__] == handoff_service.__all__
    assert not hasattr(handoff_service, "hand_over")


def test_listing_threads_loads_no_server_no_format_and_no_other_use_case(tmp_path):
    loaded = loaded_by(RUN, "threads", "--db", tmp_path / "handoff.db")
    assert "handoff_service.usecases.threads.manage" in loaded
    unneeded = ("formats", "library", "usecases.handoff.prepare", "cli.commands.serve")
    assert loaded & {"grpc", *(f"handoff_service.{name}" for name in unneeded)} == set()


def test_the_server_loads_its_use_cases_before_any_call():
    assert "handoff_service.usecases.handoff.prepare" in loaded_by("import handoff_service.rpc.server")


def test_the_table_of_commands_has_every_module():
    assert sorted(main._COMMANDS) == [module.name for module in pkgutil.iter_modules(commands.__path__)]


@pytest.mark.parametrize("names", main._COMMANDS.values(), ids=main._COMMANDS)
def test_a_module_adds_the_commands_that_the_table_gives_it(names):
    assert names_in(main.build_parser(names[0])) == names


def test_the_version():
    assert handoff_command("--version").stdout == f"{version('handoff-service')}\n"
