"""A Redis server as a cache. Importing this needs the extra."""

import math
import socket
from collections.abc import Sequence
from ssl import SSLContext
from typing import Any, cast

from redis import Connection, ConnectionPool, Redis
from redis.backoff import AbstractBackoff, NoBackoff
from redis.exceptions import AuthenticationError
from redis.exceptions import ConnectionError as ConnectionLost
from redis.exceptions import TimeoutError as TimedOut
from redis.retry import Retry

from streamproc.plugin import Entries, FatalError

_TIMEOUT = 5.0


class _Connection(Connection):
    """The library's own TLS takes neither a context nor a key that is not in a file."""

    def __init__(self, tls: SSLContext | None, **settings: Any) -> None:
        super().__init__(**settings)  # type: ignore[no-untyped-call]
        self._tls = tls

    def _connect(self) -> socket.socket:
        plain: socket.socket = super()._connect()  # type: ignore[no-untyped-call]
        return self._tls.wrap_socket(plain, server_hostname=self.host) if self._tls else plain


class _Pauses(AbstractBackoff):
    def __init__(self, delays: Sequence[float]) -> None:
        self._delays = delays

    def compute(self, failures: int) -> float:
        return self._delays[failures - 1]


def client_for(server: dict[str, Any], tls: SSLContext | None, delays: Sequence[float]) -> "Client":
    """It connects at the first command."""
    pool = ConnectionPool(
        connection_class=_Connection,
        tls=tls,
        protocol=2,
        socket_timeout=_TIMEOUT,
        retry=Retry(NoBackoff(), 0),
        **server,
    )
    return Client(Redis.from_pool(pool), Retry(_Pauses(delays), len(delays), (ConnectionLost, TimedOut)))


class Client:
    """Retries each command as a whole, where the library would give connecting and sending a budget each."""

    def __init__(self, redis: Redis, retry: Retry) -> None:
        self._redis = redis
        self._retry = retry

    def run(self, *command: str | bytes | int) -> Any:
        return self._retry.call_with_retry(lambda: self._attempt(command), lambda error: None)

    def _attempt(self, command: Sequence[str | bytes | int]) -> Any:
        try:
            return self._redis.execute_command(*command)  # type: ignore[no-untyped-call]
        except AuthenticationError as error:
            raise FatalError(f"Redis refused the login ({error}); check the user and password in its url") from None

    def close(self) -> None:
        self._redis.close()


class RedisEntries(Entries):
    is_remote = True

    def __init__(self, client: Client, prefix: str, default_ttl: float | None) -> None:
        self._client = client
        self._prefix = prefix
        self._default_ttl = default_ttl

    def get(self, key: str) -> bytes | None:
        return cast("bytes | None", self._client.run("GET", self._name(key)))

    def exists(self, key: str) -> bool:
        return bool(self._client.run("EXISTS", self._name(key)))

    def set(self, key: str, value: bytes, ttl: float | None = None) -> None:
        self._client.run("SET", self._name(key), value, *self._expiry(ttl))

    def add(self, key: str, value: bytes, ttl: float | None = None) -> bool:
        return bool(self._client.run("SET", self._name(key), value, "NX", *self._expiry(ttl)))

    def delete(self, key: str) -> None:
        self._client.run("DEL", self._name(key))

    def _name(self, key: str) -> bytes:
        return (self._prefix + key).encode(errors="surrogateescape")

    def _expiry(self, ttl: float | None) -> tuple[str | int, ...]:
        seconds = self._default_ttl if ttl is None else ttl
        return ("PX", math.ceil(seconds * 1000)) if seconds else ()
