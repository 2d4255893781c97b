"""Where a server listens: addresses and paths, as a config spells them."""

import os
import re
from pathlib import Path
from typing import Self

from streamproc.core.fields import Parsed
from streamproc.core.regex import Regex
from streamproc.plugin import FatalError

_PARAMETER = re.compile(r"\{([^{}:]+)(?::((?:[^{}]|\{[^{}]*\})+))?\}")


class Address(Parsed):
    """`host:port`. Empty, it is the address of the whole service."""

    def __init__(self, source: str) -> None:
        self.source = source
        host, colon, port = source.rpartition(":")
        if source and not (colon and port.isdecimal() and int(port) < 65536 and "/" not in host):
            raise ValueError("expected a host and a port, such as 127.0.0.1:8080")
        self.host = host.strip("[]") or "0.0.0.0"
        self.port = int(port or 0)

    @classmethod
    def parse(cls, text: str, folder: Path | None = None) -> Self:
        return cls(text)

    def or_service_wide(self) -> "Address":
        try:
            return self if self.source else Address(os.environ.get("STREAMPROC_HTTP_ADDRESS") or "127.0.0.1:4195")
        except ValueError as error:
            raise FatalError(f"invalid STREAMPROC_HTTP_ADDRESS: {error}") from None


class Route(Parsed):
    """A path with `{name}` or `{name:pattern}` for parameters. One that ends in `/` takes all paths below it."""

    def __init__(self, source: str) -> None:
        if source and not source.startswith("/"):
            raise ValueError('a path begins with "/"')
        self.source = source
        pieces = _PARAMETER.split(source)
        texts, self._names, patterns = pieces[::3], pieces[1::3], pieces[2::3]
        if any("{" in text or "}" in text for text in texts):
            raise ValueError("a parameter is written {name} or {name:pattern}")
        self._takes_below = source.endswith("/")
        self.rank = self._takes_below, -len("".join(texts)), len(self._names)
        """Of two routes that match, the lower is the more exact."""
        self._regex = None
        if self._names:
            groups = [f"(?P<p{number}>{pattern or '[^/]+'})" for number, pattern in enumerate(patterns)]
            whole = "".join(re.escape(text) + group for text, group in zip(texts, [*groups, ""], strict=True))
            self._regex = Regex(whole if self._takes_below else whole + "$").compiled

    @classmethod
    def parse(cls, text: str, folder: Path | None = None) -> Self:
        return cls(text)

    def match(self, path: str) -> dict[str, str] | None:
        """The parameters in `path`, or None if it is not this route."""
        if self._regex is None:
            return {} if path == self.source or (self._takes_below and path.startswith(self.source)) else None
        found = self._regex.match(path.encode(errors="replace").decode())
        return {name: found.group(f"p{number}") for number, name in enumerate(self._names)} if found else None
