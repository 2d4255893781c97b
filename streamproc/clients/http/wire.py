"""Single requests over aiohttp: connections, proxies and TLS, and their failures in plain words."""

import os
import re
import socket
import ssl
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from streamproc.clients.http.exchange import Request, RequestFailed
from streamproc.clients.http.headers import LONGEST_HEADER
from streamproc.clients.http.settings import ClientSettings
from streamproc.clients.http.spool import Spool
from streamproc.plugin import FatalError
from streamproc.version import __version__

_THIS_MACHINE = re.compile(r"localhost|::1|127(\.\d+){3}")
_LASTING_TLS = re.compile("CERTIFICATE|UNKNOWN_CA|WRONG_VERSION_NUMBER")


class _Streamed(aiohttp.Payload):
    """aiohttp repeats some requests by itself, and a plain generator would then give only the rest of the body."""

    _value: Spool

    async def write(self, writer: AbstractStreamWriter) -> None:
        async for block in self._value.blocks():
            await writer.write(block)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("a streamed body cannot be read as a whole")


class Wire:
    def __init__(self, settings: ClientSettings) -> None:
        transport, digest = settings.transport, settings.digest_auth
        self._settings = settings
        self._tls = settings.tls.client_context()
        # A client certificate is a credential too.
        certified = bool(settings.tls.client_certs)
        self._anonymous_tls = replace(settings.tls, client_certs=[]).client_context() if certified else self._tls
        self._proxy_for = lru_cache(256)(lambda origin: settings.proxy_url or _proxy_from_environment(origin))
        self._digest_for = lru_cache(256)(lambda _: aiohttp.DigestAuthMiddleware(digest.username, digest.password))
        dial = transport.dial_context.timeout
        self._timeouts = {
            secure: aiohttp.ClientTimeout(
                sock_connect=dial + secure * transport.tls_handshake_timeout if dial else None
            )
            for secure in (False, True)
        }
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                keepalive_timeout=transport.idle_connection_timeout,
                socket_factory=partial(_probing_socket, transport.dial_context.keep_alive),
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"streamproc/{__version__}"},
            skip_auto_headers=["Content-Type"],
            max_line_size=LONGEST_HEADER,
            max_field_size=LONGEST_HEADER,
        )

    async def send(self, request: Request) -> aiohttp.ClientResponse:
        """The response, once its headers are in. No redirect is followed."""
        origin = request.location.origin
        digests = request.trusted and self._settings.digest_auth.enabled
        with self._explaining(origin):
            return await self._session.request(
                request.verb,
                # As it is: yarl would decode some escapes, which spoils a signed URL.
                URL(request.location.text, encoded=True),
                headers=request.headers,
                data=_Streamed(request.spool) if request.spool else request.body or None,
                allow_redirects=False,
                ssl=(self._tls if request.trusted else self._anonymous_tls) or True,
                proxy=self._proxy_for(origin),
                timeout=self._timeouts[origin.startswith("https")],
                middlewares=(self._digest_for(origin),) if digests else (),
            )

    async def blocks(self, response: aiohttp.ClientResponse) -> AsyncGenerator[bytes, None]:
        try:
            with self._explaining(str(response.url.origin())):
                while block := await response.content.readany():
                    yield block
        except RequestFailed:
            # aiohttp reports a break ahead of the bytes that arrived before it, and a live feed will not repeat them.
            if unread := b"".join(response.content._buffer):
                yield unread
            raise
        finally:
            response.release()

    async def read(self, response: aiohttp.ClientResponse, limit: int) -> bytes:
        """The body. Reading stops as soon as it is longer than `limit`."""
        body = bytearray()
        try:
            with self._explaining(str(response.url.origin())):
                while len(body) <= limit and (block := await response.content.readany()):
                    body += block
        finally:
            response.release()
        return bytes(body)

    async def close(self) -> None:
        await self._session.close()

    @contextmanager
    def _explaining(self, origin: str) -> Iterator[None]:
        """aiohttp's own texts quote whole URLs, so none of them is passed on."""
        try:
            yield
        except aiohttp.ClientHttpProxyError as error:
            if error.status == 407:
                raise FatalError("the proxy refused the credentials; check proxy_url") from None
            raise RequestFailed(f"the proxy answered {error.status} for {origin}") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            if reason := _tls_refusal(error):
                text = f"cannot speak TLS with {origin}: {reason}; check url, tls.root_cas_file and tls.client_certs"
                if origin == self._settings.url.origin:
                    raise FatalError(text) from None
                raise RequestFailed(text, lasting=True) from None
            raise RequestFailed(_in_words(error, origin)) from None


def _tls_refusal(error: BaseException | None) -> str | None:
    while error is not None:
        reason = getattr(error, "reason", None) if isinstance(error, ssl.SSLError) else None
        if reason and _LASTING_TLS.search(reason):
            return str(getattr(error, "verify_message", reason.lower().replace("_", " ")))
        error = error.__cause__
    return None


def _in_words(error: Exception, origin: str) -> str:
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"cannot connect to {origin}: the name {error.host} does not resolve"
    if isinstance(error, aiohttp.ClientConnectorSSLError):
        return f"cannot connect to {origin}: the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorError):
        whom = f"the proxy for {origin}" if isinstance(error, aiohttp.ClientProxyConnectionError) else origin
        return f"cannot connect to {whom}: {os.strerror(error.errno) if error.errno else 'the connection failed'}"
    if isinstance(error, TimeoutError):
        return f"cannot connect to {origin}: it does not answer"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"the answer from {origin} is not valid HTTP"
    if isinstance(error, aiohttp.ClientPayloadError | aiohttp.http.HttpProcessingError):
        return f"the response from {origin} broke off, or cannot be decompressed"
    return f"the connection to {origin} was lost"


def _proxy_from_environment(origin: str) -> str | None:
    parts, proxies = urlsplit(origin), getproxies_environment()
    proxy = proxies.get(parts.scheme)
    if not proxy or _THIS_MACHINE.fullmatch(parts.hostname or "") or proxy_bypass_environment(parts.netloc, proxies):
        return None
    return str(proxy if "://" in proxy else f"http://{proxy}")


def _probing_socket(seconds: float, address: aiohttp.AddrInfoType) -> socket.socket:
    """Without probes, a stream from a server that vanished would look quiet for ever."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in "TCP_KEEPIDLE", "TCP_KEEPINTVL":
        if seconds and hasattr(socket, option):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), min(max(int(seconds), 1), 32767))
    return made
