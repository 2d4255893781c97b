"""The clock and the machine."""

import os
import socket
from datetime import UTC, datetime

from streamproc.bloblang.library import Example, function
from streamproc.core.scope import Scope
from streamproc.core.values import NANOS, Timestamp


@function(Example("root.seen_at = now()"))
def now(*, scope: Scope) -> str:
    """The current time in the local zone, as RFC 3339 text."""
    nanos = scope.clock.now().nanos
    return str(Timestamp(nanos, datetime.fromtimestamp(nanos // NANOS, UTC).astimezone().tzinfo or UTC))


@function(Example("root.seen_at = timestamp_unix()"))
def timestamp_unix(*, scope: Scope) -> int:
    """Seconds since 1970."""
    return scope.clock.now().nanos // NANOS


@function(Example("root.seen_at = timestamp_unix_milli()"))
def timestamp_unix_milli(*, scope: Scope) -> int:
    """Milliseconds since 1970."""
    return scope.clock.now().nanos // 1_000_000


@function(Example("root.seen_at = timestamp_unix_micro()"))
def timestamp_unix_micro(*, scope: Scope) -> int:
    """Microseconds since 1970."""
    return scope.clock.now().nanos // 1000


@function(Example("root.seen_at = timestamp_unix_nano()"))
def timestamp_unix_nano(*, scope: Scope) -> int:
    """Nanoseconds since 1970."""
    return scope.clock.now().nanos


@function(Example('root = env("SHOP_REGION_OVERRIDE").or("eu")', "{}", "eu"))
def env(name: str, no_cache: bool = False) -> str | None:
    """An environment variable, or null. It is read at each call, so `no_cache` is always in effect."""
    return os.environ.get(name)


@function(Example("root.host = hostname()"))
def hostname() -> str:
    """The name of this machine."""
    return socket.gethostname()
