"""Rate limits, which components share by label."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, ClassVar

from streamproc.core.clock import Clock
from streamproc.core.component import Component
from streamproc.core.fields import Reference

if TYPE_CHECKING:
    from streamproc.core.context import Context


class RateLimitName(Reference):
    kind: ClassVar[str] = "rate_limit"


class Limiter(ABC):
    """An open rate limit."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock

    @abstractmethod
    async def access(self, size: int = 0) -> float:
        """Take a turn for `size` bytes and return 0, or return the seconds after which to ask again."""

    async def wait(self, size: int = 0) -> None:
        while seconds := await self.access(size):
            await self.clock.sleep(seconds)


class RateLimit(Component):
    kind: ClassVar[str] = "rate_limit"

    def open(self, context: "Context") -> AbstractAsyncContextManager[Limiter]:
        raise NotImplementedError
