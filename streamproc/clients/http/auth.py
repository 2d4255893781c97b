"""The `Authorization` header."""

import asyncio
import math
import re
from base64 import b64encode
from dataclasses import replace
from urllib.parse import parse_qsl, quote_plus, urlencode

from streamproc.clients.http.exchange import Request, RequestFailed
from streamproc.clients.http.headers import checked, find, without
from streamproc.clients.http.settings import ClientSettings, OAuth2
from streamproc.clients.http.urls import Location
from streamproc.clients.http.wire import Wire
from streamproc.core import json
from streamproc.plugin import Context, FatalError, Value

_EARLY_SECONDS = 10
_LARGEST_ANSWER = 1024 * 1024


class Authorizer:
    def __init__(self, settings: ClientSettings, wire: Wire, context: Context) -> None:
        self._tokens = _Tokens(settings.oauth2, wire, context) if settings.oauth2.enabled else None
        self._fixed = None
        if settings.basic_auth.enabled:
            self._fixed = _basic(settings.basic_auth.username, settings.basic_auth.password)
        elif settings.bearer_token:
            self._fixed = _bearer(settings.bearer_token, "bearer_token")

    async def sign(self, request: Request) -> Request:
        if not request.trusted:
            return request
        value = await self._tokens.current() if self._tokens else self._fixed
        if value is None and request.location.login and find(request.headers, "authorization") is None:
            value = _basic(*request.location.login)
        if value is None:
            return request
        return replace(request, headers=[*without(request.headers, "authorization"), ("Authorization", value)])

    def renews(self, refused: Request) -> bool:
        """Forget the token that `refused` was signed with. Returns whether another can be fetched."""
        if self._tokens is None or not refused.trusted:
            return False
        self._tokens.forget(find(refused.headers, "authorization"))
        return True


class _Tokens:
    """The client credentials grant of RFC 6749."""

    def __init__(self, settings: OAuth2, wire: Wire, context: Context) -> None:
        self._settings = settings
        self._location = Location.of(settings.token_url)
        self._wire = wire
        self._clock = context.clock
        self._turn = asyncio.Lock()
        self._value = ""
        self._good_until = -math.inf
        # Providers want the secret in a header or in the form, and there is no way to ask which.
        self._in_header = True

    async def current(self) -> str:
        async with self._turn:
            if self._clock.elapsed() >= self._good_until:
                await self._fetch()
            return self._value

    def forget(self, value: str | None) -> None:
        if value == self._value:
            self._good_until = -math.inf

    async def _fetch(self) -> None:
        began, origin = self._clock.elapsed(), self._location.origin
        status, answer = await self._ask(self._in_header)
        if status in (400, 401, 403):
            self._in_header = not self._in_header
            status, answer = await self._ask(self._in_header)
        if status in (408, 429) or status >= 500:
            raise RequestFailed(f"{origin} answered {status} when asked for an OAuth2 token")
        token = answer.get("access_token")
        if not (200 <= status < 300 and token and isinstance(token, str)):
            # Only the error's code: its description may quote the secret.
            code = re.fullmatch("[a-z_]{1,40}", str(answer.get("error", "")))
            raise FatalError(
                f"{origin} gave no OAuth2 token (status {status}{f', {code[0]}' if code else ''}); "
                "check token_url, client_key, client_secret and scopes"
            )
        self._value = _bearer(token, f"the token from {origin}")
        try:
            lifetime = float(answer.get("expires_in") or math.inf)
        except (TypeError, ValueError):
            lifetime = math.inf
        self._good_until = began + max(lifetime - _EARLY_SECONDS, lifetime / 2)

    async def _ask(self, in_header: bool) -> tuple[int, dict[str, Value]]:
        settings = self._settings
        form = {"grant_type": ["client_credentials"], **settings.endpoint_params}
        if settings.scopes:
            form["scope"] = [" ".join(settings.scopes)]
        headers = [("Content-Type", "application/x-www-form-urlencoded"), ("Accept", "application/json")]
        if in_header:
            headers.append(("Authorization", _basic(*map(quote_plus, (settings.client_key, settings.client_secret)))))
        else:
            form |= {"client_id": [settings.client_key], "client_secret": [settings.client_secret]}
        response = await self._wire.send(Request("POST", self._location, headers, urlencode(form, True).encode()))
        body = await self._wire.read(response, _LARGEST_ANSWER)
        try:
            answer = json.decode(body)
        except json.DECODE_ERRORS:
            answer = dict(parse_qsl(body.decode(errors="replace")))
        return response.status, answer if isinstance(answer, dict) else {}


def _basic(username: str, password: str) -> str:
    return "Basic " + b64encode(json.to_bytes(f"{username}:{password}")).decode()


def _bearer(token: str, what: str) -> str:
    try:
        return checked("Authorization", f"Bearer {token.strip()}")[1]
    except ValueError as error:
        raise FatalError(f"cannot use {what}: {error}") from None
