"""PostgreSQL URLs. No error here quotes one, since it may hold a password."""

from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit

from streamproc.core.durations import parse_duration
from streamproc.core.errors import FatalError

SCHEMES = "postgres://", "postgresql://"
FORM = "write postgres://user:password@host:5432/database, with any / ? # or % in the password percent-encoded"

_SHORTEST_LEASE, _LONGEST_LEASE = 1, 24 * 60 * 60


def parameters_of(text: str) -> dict[str, str]:
    """Raises a `ValueError` that must not be shown."""
    url = urlsplit(text)
    query = dict(parse_qsl(url.query, keep_blank_values=True))
    if url.fragment or "@" in url.path or any("@" in name for name in query):
        raise ValueError("part of the password would be taken for the host, and be printed as that")
    parts = {"user": url.username, "password": url.password, "host": url.hostname, "dbname": url.path[1:]}
    return {name: unquote(part or "") for name, part in parts.items()} | {"port": str(url.port or "")} | query


@dataclass(frozen=True)
class StateUrl:
    """The value of `--state`."""

    parameters: dict[str, str] = field(repr=False)
    """For libpq."""
    lease: float
    """For how many seconds a silent replica keeps its lock."""

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            if not (text := text.strip()).startswith(SCHEMES):
                raise ValueError("another scheme")
            parameters = {name: value for name, value in parameters_of(text).items() if value}
        except ValueError:
            raise FatalError(f"--state is not a PostgreSQL URL; {FORM}") from None
        try:
            if not _SHORTEST_LEASE <= (lease := parse_duration(parameters.pop("lease", "10s"))) <= _LONGEST_LEASE:
                raise ValueError("out of range")
        except ValueError:
            raise FatalError("the lease in --state must be a duration from 1s to 1d, as in ?lease=30s") from None
        return cls(parameters, lease)

    def __str__(self) -> str:
        return "PostgreSQL at " + ":".join(
            filter(None, [self.parameters.get("host", "its default host"), self.parameters.get("port")])
        )
