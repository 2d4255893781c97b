"""Where chunks are sent. A pipeline is a chain of sinks, each calling the next."""

import asyncio
from abc import ABC, abstractmethod

from streamproc.core.chunk import Chunk


class Sink(ABC):
    """Calls to one sink never overlap."""

    @abstractmethod
    async def send(self, chunk: Chunk) -> None:
        """Return when ready for more, which is the back-pressure. Delivery is reported through the ack."""

    @abstractmethod
    async def flush(self, final: bool) -> None:
        """Let go of everything held, because the input is waiting for it. If `final`, nothing new will come."""


class Relay(Sink):
    """Passes everything on; a base for sinks that change one thing."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink

    async def send(self, chunk: Chunk) -> None:
        await self.sink.send(chunk)

    async def flush(self, final: bool) -> None:
        await self.sink.flush(final)


class Shared(Relay):
    """Lets several tasks use one sink, in turn."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._turn = asyncio.Lock()

    async def send(self, chunk: Chunk) -> None:
        async with self._turn:
            await self.sink.send(chunk)

    async def flush(self, final: bool) -> None:
        async with self._turn:
            await self.sink.flush(final)
