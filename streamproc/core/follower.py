"""Sending chunks on, and acting on what became of them."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from streamproc.core.ack import Ack, Failures
from streamproc.core.chunk import Chunk
from streamproc.core.context import Context
from streamproc.core.errors import FatalError, Withdrawn, describe
from streamproc.core.patience import Patience
from streamproc.core.sink import Relay, Shared, Sink
from streamproc.core.tasks import in_background


class Delivery(Ack):
    """The acknowledgement of one chunk over all its attempts. It ends with `finish`."""

    __slots__ = ("_follower", "_kept", "_positions", "_source", "attempts", "failures", "since")

    def __init__(self, follower: "Follower", chunk: Chunk) -> None:
        super().__init__(patience=follower.patience(chunk.ack.patience))
        self._follower = follower
        self._source = chunk.ack
        self._positions = chunk.origins
        self._kept: Chunk | None = chunk
        self.replayed = chunk.ack.replayed
        self.attempts = 1
        self.since = follower.context.clock.elapsed()
        self.failures: Failures = {}

    @property
    def reason(self) -> str:
        return describe(next(iter(self.failures.values())))

    @property
    def chunk(self) -> Chunk:
        """As it arrived. A `part` of it reports to the chunk's own source."""
        if self._kept is None:
            raise FatalError(f"cannot send a message again: {self.reason}")
        return self._kept

    def settled(self, failures: Failures) -> None:
        if self in self._follower.in_flight:
            self.failures = failures
            self._follower.on_settled(self)

    def forget(self) -> None:
        if not self._follower.follows_success:
            self._kept = None
        self._source.forget()

    def again(self) -> Chunk:
        """The failed messages, for another attempt."""
        self.attempts += 1
        self.replayed = True
        return self.chunk.under(self).part(sorted(self.failures))

    def report(self, indexes: Iterable[int]) -> None:
        """Leave these failures to the chunk's source."""
        for index in list(indexes):
            self._source.fail([self._positions[index]], self.failures.pop(index))

    def finish(self) -> None:
        """Failures that were not reported count as handled."""
        self._kept = None
        self._follower.on_finished(self)
        self._source.release()

    def abandon(self) -> None:
        self._source.fail(self._positions, Withdrawn())
        self.finish()


class Follower(Relay):
    """A sink that follows up on failed deliveries. Use it inside `following()`.

    Acknowledgements can arrive long after `send` has returned, so the following up has a task of its own.
    """

    follows_success = False

    def __init__(self, sink: Sink, context: Context) -> None:
        super().__init__(Shared(sink))
        self.context = context
        self.in_flight: dict[Delivery, None] = {}
        self._all_finished = asyncio.Event()
        self._all_finished.set()
        self._due: list[Delivery] = []
        self._any_due = asyncio.Event()
        self._caught_up = asyncio.Event()
        self._caught_up.set()
        self._last_flush: bool | None = None

    @abstractmethod
    def patience(self, senders: Patience) -> Patience:
        """What to ask of the output, given what the sender asked."""

    @abstractmethod
    async def follow_up(self, deliveries: list[Delivery]) -> None:
        """Finish each delivery, or send it `again`."""

    async def flush_onward(self, final: bool) -> None:
        await self.sink.flush(final)

    @asynccontextmanager
    async def following(self) -> AsyncIterator[Sink]:
        """Leaving the block flushes, and waits until all that was sent is settled."""
        try:
            async with in_background(self._follow()):
                yield self
                await self.flush(final=True)
                await self._all_finished.wait()
        finally:
            # What was delivered before a crash or a forced stop can still be committed.
            for delivery in list(self.in_flight):
                delivery.abandon()

    async def send(self, chunk: Chunk) -> None:
        await self.sink.send(chunk.under(self.begin(chunk)))
        # Failures are dealt with before anything new is taken, which also bounds how many there can be.
        await self._caught_up.wait()

    async def flush(self, final: bool) -> None:
        self._last_flush = final
        await self.flush_onward(final)

    def begin(self, chunk: Chunk) -> Delivery:
        delivery = Delivery(self, chunk)
        self.in_flight[delivery] = None
        self._all_finished.clear()
        self._last_flush = None
        return delivery

    def on_settled(self, delivery: Delivery) -> None:
        if delivery.failures or self.follows_success:
            self._due.append(delivery)
            self._caught_up.clear()
            self._any_due.set()
        else:
            delivery.finish()

    def on_finished(self, delivery: Delivery) -> None:
        del self.in_flight[delivery]
        if not self.in_flight:
            self._all_finished.set()

    async def _follow(self) -> None:
        while await self._any_due.wait():
            self._any_due.clear()
            due, self._due = self._due, []
            await self.follow_up(due)
            if self._last_flush is not None:
                await self.flush_onward(self._last_flush)
            if not self._due:
                self._caught_up.set()
