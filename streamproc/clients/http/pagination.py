"""From one page of an API to the next."""

import re
from collections.abc import Iterable
from dataclasses import replace

from streamproc.clients.http.exchange import Request, RequestMaker, Response
from streamproc.plugin import Context, FatalError, Mapping, MappingError, Message, Problem, Settings, to_text

_LINK = re.compile(r'<([^<>]*)>((?:[^<"]|"[^"]*")*)')
_PARAMETER = re.compile(r';\s*([\w*]+)\s*=\s*(?:"([^"]*)"|([^\s;,]*))')


class Pagination(Settings):
    link_header: bool = False
    """Follow the `Link` header with `rel="next"`."""

    next_url: Mapping | None = None
    """A query on each page that gives the URL of the next, absolute or relative. Null or empty text ends the input."""

    cursor: Mapping | None = None
    """A query on each page that gives the cursor for the next. Null or empty text ends the input. `url`, `headers` and
    `payload` can read it as `@http_cursor`."""

    cursor_param: str = ""
    """The query parameter in which to send the cursor."""

    def problems(self) -> Iterable[Problem]:
        if sum(map(bool, (self.link_header, self.next_url, self.cursor))) != 1:
            yield Problem("pagination needs exactly one of link_header, next_url and cursor")
        if self.cursor_param and not self.cursor:
            yield Problem("cursor_param needs cursor, the query that gives its value", "cursor_param")


class Pager:
    """One walk through the pages."""

    def __init__(self, settings: Pagination, make_request: RequestMaker, context: Context) -> None:
        query = settings.next_url or settings.cursor
        self._settings = settings
        self._query = query.bind(context) if query else None
        self._make_request = make_request
        self._context = context
        self._seen: set[int] = set()

    def after(self, response: Response) -> Request | None:
        """The request for the next page, if there is one."""
        body = response.parts[0] if response.parts else b""
        page = Message(body, {**self._context.meta, **response.headers, **response.meta})
        if not (step := self._step(page, response)):
            return None
        # Some servers keep the position themselves and repeat one cursor, so only the same page again is a circle.
        if (mark := hash((step, body))) in self._seen:
            raise FatalError(f"the pages of {response.location.origin} lead in a circle; check pagination")
        self._seen.add(mark)
        reference = page.with_only_meta({**self._context.meta, **response.meta})
        if self._settings.cursor:
            request = self._make_request([reference.with_meta(http_cursor=step)], as_body=False)
            name = self._settings.cursor_param
            return replace(request, location=request.location.with_parameter(name, step)) if name else request
        try:
            location = response.location.follow(step)
        except ValueError as error:
            raise FatalError(f"cannot follow the link to the next page: {error}") from None
        return self._make_request([reference], as_body=False).to(location)

    def _step(self, page: Message, response: Response) -> str | None:
        if self._query is None:
            return _next_link(response.links)
        try:
            value = self._query.query(page)
        except MappingError as error:
            if not page.data:
                return None
            raise FatalError(f"cannot work out the next page: {error}; check pagination") from None
        if isinstance(value, bool | list | dict):
            raise FatalError("the pagination query must give text, a number, or null after the last page")
        return None if value is None else to_text(value)


def _next_link(headers: list[str]) -> str | None:
    # aiohttp's `links` re-encodes the URL, and takes `rel="next last"` for one name.
    for target, parameters in _LINK.findall(", ".join(headers)):
        for name, quoted, bare in _PARAMETER.findall(parameters):
            if name.lower() == "rel" and "next" in (quoted or bare).lower().split():
                return str(target)
    return None
