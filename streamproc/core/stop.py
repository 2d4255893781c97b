"""A request to stop reading. It reaches only the innermost inputs; all else sees an ordinary end of input."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager


class Stop:
    def __init__(self) -> None:
        self.requested = False
        self._listeners: list[Callable[[], object]] = []

    def request(self) -> None:
        if not self.requested:
            self.requested = True
            for listener in list(self._listeners):
                listener()

    @contextmanager
    def notifying(self, listener: Callable[[], object]) -> Iterator[None]:
        """Call `listener` if a stop is requested before the block ends, or already was."""
        if self.requested:
            listener()
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    @contextmanager
    def child(self) -> Iterator["Stop"]:
        """A stop that follows this one, and can also be requested alone."""
        child = Stop()
        with self.notifying(child.request):
            yield child

    @asynccontextmanager
    async def interrupting(self) -> AsyncIterator[None]:
        """On a stop, cancel what the block is waiting for and go on after it."""
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                with self.notifying(lambda: deadline.reschedule(0)):
                    yield
        except TimeoutError:
            if not deadline.expired():
                raise
