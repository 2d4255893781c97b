"""Text in HTML."""

import html
import re
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from streamproc.bloblang.library import Example, Prepare, method
from streamproc.bloblang.stdlib.strings import like
from streamproc.bloblang.values import as_string
from streamproc.core.json import to_text
from streamproc.core.values import Value

_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&#34;", "'": "&#39;"})
_REFERENCE = re.compile(r"&(?:#([0-9]{1,32})|#[xX]([0-9a-fA-F]{1,32})|\w+);?")

# `html.parser` takes quadratic time on unclosed tags in some releases of Python, and reads them differently in others.
_MARKUP = re.compile(
    r"""<!--(?:-?>|.*?(?:--!?>|\Z))
    | <(?P<slash>/?)(?P<name>[a-zA-Z][^\s/>]*+)
      (?:[^>=]++|=\s*+(?:"[^"]*+"?|'[^']*+'?|[^\s>]*+))*+(?P<complete>>?)
    | <[!?/][^>]*>?""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_HOLD_NO_TAGS = _names("iframe noembed noframes noscript script style textarea title xmp")
_HIDDEN = _names("frameset iframe noembed noframes noscript nostyle object script style title")
_USEFUL_WITHOUT_ATTRIBUTES = _names(
    """abbr acronym address article aside audio b bdi blockquote body br button canvas caption center cite code col
    colgroup datalist dd del details dfn div dl dt em fieldset figcaption figure footer h1 h2 h3 h4 h5 h6 head header
    hgroup hr html i ins kbd li mark marquee nav ol optgroup option p picture pre q rp rt ruby s samp section select
    small span strike strong sub summary sup svg table tbody td textarea tfoot th thead time title tr tt u ul var
    video wbr"""
)


class _Tag(NamedTuple):
    name: str
    closes: bool
    is_empty: bool


@method(Example("root = this.name.escape_html()", '{"name":"<Tom & Co>"}', "&lt;Tom &amp; Co&gt;"))
def escape_html(text: str) -> str:
    """The text with `<`, `>`, `&` and both kinds of quote written as entities."""
    return text.translate(_ESCAPES)


def _character(reference: re.Match[str]) -> str:
    # Python drops control characters, and Bento keeps them.
    return html.unescape(reference[0]) or chr(int(reference[1]) if reference[1] else int(reference[2], 16))


@method(Example("root = this.menu.unescape_html()", '{"menu":"caf&eacute; &#38; tea"}', "café & tea"))
def unescape_html(text: str) -> str:
    """The text with every named or numeric entity replaced by its character."""
    return _REFERENCE.sub(_character, text)


def _tokens(page: str) -> Iterator[str | _Tag]:
    at = 0
    while markup := _MARKUP.search(page, at):
        yield unescape_html(page[at : markup.start()])
        at = markup.end()
        if not markup["complete"]:
            continue
        tag = _Tag(markup["name"].lower(), bool(markup["slash"]), markup[0].endswith("/>"))
        yield tag
        if tag.name in _HOLD_NO_TAGS and not tag.closes:
            closing = re.compile(rf"</{tag.name}[\s/>]", re.IGNORECASE | re.ASCII).search(page, at)
            start, at = at, closing.start() if closing else len(page)
            yield unescape_html(page[start:at]) if tag.name in ("textarea", "title") else page[start:at]
    yield unescape_html(page[at:])


def _preserved(names: list[Value]) -> frozenset[str]:
    return _USEFUL_WITHOUT_ATTRIBUTES.intersection(as_string(name).lower() for name in names)


@method(
    Example("root = this.body.strip_html()", '{"body":"<p>Now <b>half</b> price</p>"}', "Now half price"),
    Example('root = this.body.strip_html(["b"])', '{"body":"<p><b id=x>Half</b> price</p>"}', "<b>Half</b> price"),
)
def strip_html(
    text: str | bytes, preserve: Annotated[frozenset[str], Prepare(list, _preserved)] | None = None
) -> str | bytes:
    """The text without tags, comments, scripts and styles, still escaped as HTML.

    The elements named in `preserve` stay, without their attributes. One that needs them, such as `a`, goes anyway.
    """
    pieces, hidden = [], 0
    for token in _tokens(to_text(text).replace("\r\n", "\n").replace("\r", "\n")):
        if isinstance(token, str):
            piece = escape_html(token).replace("\r", "&#13;")
        elif preserve and token.name in preserve:
            piece = f"</{token.name}>" if token.closes else f"<{token.name}{'/' * token.is_empty}>"
        else:
            if token.name in _HIDDEN and not token.is_empty:
                hidden = max(0, hidden + (-1 if token.closes else 1))
            continue
        if not hidden:
            pieces.append(piece)
    return like(text, "".join(pieces))
