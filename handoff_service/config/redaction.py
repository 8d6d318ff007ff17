"""The `[redaction]` table."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class RedactionSettings:
    """The `[redaction]` table of the config file.

    With `always`, all that goes to a model is redacted, whatever a caller asks. `before_storing` implies that.
    `patterns` are RE2 expressions for further secrets, and a secret that matches one of the `exceptions` stays.
    """

    always: bool = False
    before_storing: bool = False
    patterns: tuple[str, ...] = ()
    exceptions: tuple[str, ...] = ()

    @property
    def enforced(self) -> bool:
        return self.always or self.before_storing
