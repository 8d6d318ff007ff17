"""How pi is started on a handoff."""

from handoff_service.formats.agents.common.launch import ANY_MODEL, Invocation, Launcher, Start


def _invoke(start: Start) -> Invocation:
    return Invocation([start.prompt])


LAUNCHER = Launcher("pi", ANY_MODEL, 128_000, _invoke)
