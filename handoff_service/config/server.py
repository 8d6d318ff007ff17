"""The `[tls]` and `[metrics]` tables, and the log's levels."""

from dataclasses import dataclass
from enum import StrEnum

from handoff_service.core.serialise import RecordError


class LogLevel(StrEnum):
    """The least severe kind of message that the server logs."""

    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class TlsSettings:
    """PEM files: a server's certificate chain and private key, and the authority that a client trusts."""

    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""

    def __post_init__(self) -> None:
        if bool(self.cert_file) != bool(self.key_file):
            raise RecordError("needs both cert_file and key_file, or neither")

    @property
    def serves(self) -> bool:
        return bool(self.cert_file)


@dataclass(frozen=True, slots=True)
class MetricsSettings:
    """The `[metrics]` table of the config file.

    Metrics are served with no key and no TLS, so an address that other machines can reach must be `public`.
    """

    listen: str = ""
    public: bool = False
