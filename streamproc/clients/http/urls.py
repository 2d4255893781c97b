"""URLs that messages fill in, but cannot lead to another host than the config typed."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import quote, unquote, urljoin, urlsplit

from streamproc.plugin import Batch, Context, Interpolation

_PORTS = {"http": 80, "https": 443}
_HOLE = "\0"
"""Stands for an expression in the outline of a URL."""
_SITE = re.compile(r"([^/?#]*)://([^/?#]*)")
_HOST = re.compile(r"[a-z0-9_.-]+|[0-9a-f:.]+")
_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


@dataclass(frozen=True)
class Location:
    """An absolute URL. Only its origin is fit for a log: tokens are kept in paths and queries too."""

    origin: str
    target: str = field(repr=False)
    """The path and the query, encoded."""
    login: tuple[str, str] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, text: str) -> Self:
        try:
            parts = urlsplit(text)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise ValueError("its host or port is not valid") from None
        if parts.scheme not in _PORTS:
            raise ValueError("it must begin with http:// or https://")
        if not _HOST.fullmatch(host):
            raise ValueError("its host is not valid")
        origin = f"{parts.scheme}://{f'[{host}]' if ':' in host else host}"
        if port not in (None, _PORTS[parts.scheme]):
            origin += f":{port}"
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        target = quote(_STRAY_PERCENT.sub("%25", target), "%/?:@!$&'()*+,;=[]", errors="surrogateescape")
        login = None if parts.username is None else (unquote(parts.username), unquote(parts.password or ""))
        return cls(origin, target, login)

    @property
    def text(self) -> str:
        return self.origin + self.target

    def follow(self, reference: str) -> Self:
        """Where a link or a redirect leads from here."""
        return self.of(urljoin(self.text, reference))

    def with_parameter(self, name: str, value: str) -> Self:
        path, _, query = self.target.partition("?")
        kept = [pair for pair in query.split("&") if pair and unquote(pair.partition("=")[0]) != name]
        added = f"{quote(name, '')}={quote(value, '', errors='surrogateescape')}"
        return replace(self, target=f"{path}?{'&'.join([*kept, added])}")


class Url(Interpolation):
    """An interpolated URL."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self._pieces = [Interpolation(piece) for piece in _cut(source.strip()) if piece]
        outlines = [_HOLE if piece.constant is None else piece.constant for piece in self._pieces]
        self._escapes = [_escapes_after("".join(outlines[:index])) for index in range(len(outlines))]
        outline = "".join(outlines)
        site = _SITE.match(outline)
        self._site = _site_pattern(site[2]) if site else None
        self._climbs = _climbs(outline)
        self.origin: str | None = None
        """The origin, unless messages have a say in it."""
        if not outline.startswith(_HOLE) and not (site and _HOLE in site[0]):
            self.origin = Location.of(outline.replace(_HOLE, "")).origin

    def locator(self, context: Context) -> Callable[[Batch], Location]:
        """The URL for a batch, from its first message. Raises `MappingError` or `ValueError`."""
        if self.constant is not None:
            location = Location.of(self.constant.strip())
            return lambda batch: location
        bound = [piece.bind(context) for piece in self._pieces]

        def locate(batch: Batch) -> Location:
            text = "".join(
                piece.constant or expression.text(batch[0], batch).translate(escapes)
                for piece, expression, escapes in zip(self._pieces, bound, self._escapes, strict=True)
            )
            if self._site:
                site = _SITE.match(text)
                if not (site and self._site.fullmatch(site[2])):
                    raise ValueError("what was filled in would lead to another host")
                if _climbs(text) and not self._climbs:
                    raise ValueError('what was filled in would lead out of the path with ".."')
            return Location.of(text)

        return locate


def _cut(source: str) -> Iterator[str]:
    """Typed text and single expressions, in turn."""
    done = 0
    while (start := source.find("${!", done)) >= 0:
        from streamproc.bloblang.parser import parse_embedded

        yield source[done:start]
        _, done = parse_embedded(source, start)
        yield source[start:done]
    yield source[done:]


def _escapes_after(outline: str) -> dict[int, str]:
    """The characters that would end what an expression stands for. Others pass, so `escape_url_query` still works."""
    special = "\t\r\n"
    if outline:
        special += "#&" if "?" in outline and outline.endswith("=") else "#"
    return {ord(char): quote(char) for char in special}


def _site_pattern(outline: str) -> re.Pattern[str]:
    """What the part between `://` and the path may become."""
    typed = outline.rstrip(_HOLE)
    pattern = r"[^@\\]*".join(map(re.escape, re.split(f"{_HOLE}+", typed)))
    if typed != outline:
        if not typed or typed.endswith("@"):
            pattern += r"[^@\\]*"
        elif typed[-1] in ".-_:":
            pattern += r"[\w-]*"
        # After a whole name, as in `http://example.com${! @path }`, nothing may be added to it.
    return re.compile(pattern)


def _climbs(url: str) -> bool:
    return ".." in re.split(r"[/\\]", unquote(url.partition("?")[0]))
