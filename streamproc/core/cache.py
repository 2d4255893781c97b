"""Caches, which components and mappings share by label."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, ClassVar, ParamSpec, TypeVar

from streamproc.core.component import Component
from streamproc.core.fields import Parsed, Reference, walk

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


def meet_in_a_cache(processors: object, context: "Context") -> bool:
    """Whether one of the processors may write a cache that another uses, so that their order of turns shows."""
    uses = list(_cache_uses(processors, context))
    return any(
        writes and label_a in (label_b or label_a, "")
        for a, (label_a, writes) in enumerate(uses)
        for b, (label_b, _) in enumerate(uses)
        if a != b
    )


def _cache_uses(config: object, context: "Context") -> Iterator[tuple[str, bool]]:
    """The label of each cache that is used, and whether it is written. A mapping can name any, which is `""`."""
    for part in walk(config):
        if isinstance(part, Component):
            labels = [value for value in vars(part).values() if isinstance(value, CacheName)]
            yield from ((label, not getattr(part, "only_reads_cache", False)) for label in labels)
        elif isinstance(part, Parsed) and (calls := {name for name in part.calls if name.startswith("cache_")}):
            yield "", calls != {"cache_get"}
        elif isinstance(part, Reference) and part.kind == "processor":
            yield from _cache_uses(context.config_of(part), context)
