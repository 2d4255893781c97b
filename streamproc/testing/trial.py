"""Opening a component once, and seeing that it closes."""

import asyncio
import inspect
import io
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from streamproc.config.model import Config
from streamproc.core.context import Context
from streamproc.core.errors import describe
from streamproc.engine.job import Job
from streamproc.engine.resources import open_resources

T = TypeVar("T")

PAYLOADS = tuple(b"message %d" % number for number in range(1, 7))
"""What the checks send and expect, unless they are given other payloads."""

MOMENT = 0.1
"""How long something that must not happen is waited for."""

_owner: ContextVar["Trial | None"] = ContextVar("owner", default=None)


class Trial:
    """One life of a component, in a task of its own."""

    def __init__(self, config: Config, timeout: float, occasion: str) -> None:
        self._log = io.StringIO()
        self.context = Job(config, log_to=self._log).context
        self._config = config
        self.timeout = timeout
        self._occasion = occasion
        self._tasks: list[asyncio.Task[Any]] = []

    @asynccontextmanager
    async def running(self, life: Callable[[Context], Awaitable[object]]) -> AsyncIterator[None]:
        """`life` runs during the block, and has to end soon after it, leaving no task behind."""
        loop = asyncio.get_running_loop()
        previous = loop.get_task_factory()
        self.task = asyncio.create_task(self._live(life))
        loop.set_task_factory(_make_task)
        try:
            yield
            await self.until(self.task.done, "does not close after a stop")
            self._raise_failure()
            if left := [task for task in self._tasks if not task.done()]:
                await asyncio.wait(left, timeout=min(self.timeout, 1.0))
            names = [getattr(task.get_coro(), "__qualname__", "?") for task in left if not task.done()]
            self.require(not names, f"leaves tasks running after it has closed: {', '.join(names)}")
        finally:
            loop.set_task_factory(previous)
            for task in self.task, *self._tasks:
                task.cancel()
            await asyncio.wait([self.task, *self._tasks], timeout=self.timeout)

    async def until(self, condition: Callable[[], object], breach: str) -> None:
        with suppress(TimeoutError):
            async with self.context.clock.timeout(self.timeout):
                while not condition() and not self.task.done():
                    await self.context.clock.sleep(0.005)
        self._raise_failure()
        self.require(condition(), breach)

    def require(self, condition: object, breach: str) -> None:
        if not condition:
            raise AssertionError(f"{self._occasion} {breach}\n{self._log.getvalue()}".rstrip())

    async def _live(self, life: Callable[[Context], Awaitable[object]]) -> None:
        _owner.set(self)
        async with open_resources(self._config, self.context):
            await life(self.context)

    def _raise_failure(self) -> None:
        error = self.task.exception() if self.task.done() and not self.task.cancelled() else None
        if failure := error or self.context.stop.failure:
            raise AssertionError(f"{self._occasion} fails: {describe(failure)}") from failure


def _make_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> "asyncio.Task[Any]":
    task = asyncio.Task(cast("Coroutine[Any, Any, Any]", work), loop=loop, **options)
    if trial := _owner.get():
        trial._tasks.append(task)
    return task


async def awaited(result: T | Awaitable[T]) -> T:
    return await result if inspect.isawaitable(result) else result
