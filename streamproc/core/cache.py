"""Caches, which components and mappings share by label."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, ClassVar, ParamSpec, TypeVar

from streamproc.core.component import Component
from streamproc.core.fields import Reference

if TYPE_CHECKING:
    from streamproc.core.context import Context

P = ParamSpec("P")
T = TypeVar("T")

KEY_MISSING = "key does not exist"
KEY_TAKEN = "key already exists"
"""Configs match on both texts, so they are Bento's."""


class CacheName(Reference):
    kind: ClassVar[str] = "cache"


class Entries(ABC):
    """An open cache. It is synchronous because mappings are. A `ttl` is in seconds; None is the cache's default."""

    is_remote = False
    """Whether a call waits on a network or a disk."""

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def set(self, key: str, value: bytes, ttl: float | None = None) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    def add(self, key: str, value: bytes, ttl: float | None = None) -> bool:
        """Set a key unless it exists. Returns whether it was set."""
        if is_new := not self.exists(key):
            self.set(key, value, ttl)
        return is_new

    def exists(self, key: str) -> bool:
        return self.get(key) is not None

    async def call(self, operation: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        """How a component uses the cache: in a thread if it is remote."""
        if self.is_remote:
            return await asyncio.to_thread(operation, *arguments, **named)
        return operation(*arguments, **named)


class Cache(Component):
    kind: ClassVar[str] = "cache"

    def open(self, context: "Context") -> AbstractAsyncContextManager[Entries]:
        raise NotImplementedError
