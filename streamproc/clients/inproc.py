"""Where `inproc` outputs and inputs meet."""

import asyncio
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from typing import cast
from weakref import WeakValueDictionary

from streamproc.core.ack import Ack, Failures
from streamproc.core.chunk import Chunk
from streamproc.core.context import Context
from streamproc.core.errors import Withdrawn
from streamproc.core.fields import Problem
from streamproc.core.sink import Flush, Sink

SEATS = "inproc", ""
"""The key of `Seats` among a context's resources."""


class Untaken(Exception):
    def __init__(self) -> None:
        super().__init__("its inproc subscribers stopped before they had delivered it")


class Subscription:
    def __init__(self) -> None:
        self.offers: asyncio.Queue[Chunk | Flush | None] = asyncio.Queue()
        """Each is marked done once it has been sent on. None only wakes the subscriber."""

    def wake(self) -> None:
        self.offers.put_nowait(None)


class Seats:
    """Keeps a pipeline's subscriptions between two versions. Publishers wait meanwhile, so nothing is missed."""

    def __init__(self) -> None:
        self.wanted: Container[str] = ()
        """The topics that the next version reads."""
        self.kept: list[tuple[Topic, Subscription]] = []

    def take(self, topic: "Topic") -> Subscription | None:
        index = next((index for index, (its, _) in enumerate(self.kept) if its is topic), None)
        return None if index is None else self.kept.pop(index)[1]

    def give_up(self) -> None:
        while self.kept:
            topic, subscription = self.kept.pop()
            topic.leave(subscription)


class Topic:
    def __init__(self) -> None:
        self.subscriptions: list[Subscription] = []
        self.any_subscriber = asyncio.Event()
        self._publishers: list[_Broadcasting] = []

    @property
    def is_draining(self) -> bool:
        """Whether a publisher is stopping, and needs its subscribers until it has sent its last."""
        return any(publisher.is_draining for publisher in self._publishers)

    @contextmanager
    def subscribing(self, name: str, context: Context) -> Iterator[Subscription]:
        seats = cast(Seats, context.resources.get(SEATS) or Seats())
        if (subscription := seats.take(self)) is None:
            self.subscriptions.append(subscription := Subscription())
            self.any_subscriber.set()
        try:
            yield subscription
        finally:
            if name in seats.wanted:
                seats.kept.append((self, subscription))
            else:
                self.leave(subscription)

    def leave(self, subscription: Subscription) -> None:
        self.subscriptions.remove(subscription)
        if not self.subscriptions:
            self.any_subscriber.clear()
        while not subscription.offers.empty():
            if isinstance(offer := subscription.offers.get_nowait(), Chunk):
                offer.fail(Withdrawn())
                offer.done()
            subscription.offers.task_done()

    @contextmanager
    def publishing(self, name: str, context: Context) -> Iterator[Sink]:
        """A sink in which a message that no subscriber kept fails as `Untaken`."""
        publisher = _Broadcasting(self, name, context)
        self._publishers.append(publisher)
        try:
            yield publisher
        finally:
            self._publishers.remove(publisher)
            for subscription in self.subscriptions:
                subscription.wake()


_TOPICS: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], Topic] = WeakValueDictionary()


def topic_named(name: str) -> Topic:
    """The same for all pipelines of this event loop, for as long as any of them keeps it."""
    return _TOPICS.setdefault((asyncio.get_running_loop(), name), Topic())


def name_problems(name: str) -> Iterable[Problem]:
    if not name:
        yield Problem("inproc needs a name", hint="write inproc: NAME")


class _Broadcasting(Sink):
    def __init__(self, topic: Topic, name: str, context: Context) -> None:
        self._topic = topic
        self._name = name
        self._context = context
        self._has_ended = False

    @property
    def is_draining(self) -> bool:
        return self._context.stop.requested and not self._has_ended

    async def send(self, chunk: Chunk) -> None:
        while not self._topic.subscriptions:
            self._context.log.warn_once(f'waiting for an input to subscribe to the inproc "{self._name}"')
            await self._topic.any_subscriber.wait()
        ack = _Broadcast(chunk, len(self._topic.subscriptions), self._context)
        await self._offer(chunk.under(ack))

    async def flush(self, flush: Flush) -> None:
        # The end of a publisher, or of one of its runs, is not the end of a subscriber.
        self._has_ended |= flush.final
        onward = Flush(can_wait=flush.can_wait)
        await self._offer(onward)
        flush.deferred |= onward.deferred

    async def _offer(self, offer: Chunk | Flush) -> None:
        subscriptions = list(self._topic.subscriptions)
        for subscription in subscriptions:
            subscription.offers.put_nowait(offer)
        for subscription in subscriptions:
            await subscription.offers.join()


class _Broadcast(Ack):
    """One hold for each subscriber. One that leaves is no longer owed the message, unless all do."""

    __slots__ = ("_context", "_origins", "_release", "_source", "_subscribers", "_withdrawals")

    def __init__(self, chunk: Chunk, subscribers: int, context: Context) -> None:
        super().__init__(patience=chunk.ack.patience)
        self._holds = self._subscribers = subscribers
        self._source, self._origins = chunk.ack, chunk.origins
        self._release: Callable[[], None] | None = None
        self._withdrawals: Counter[int] = Counter()
        self._context = context

    def fail(self, positions: Iterable[int], error: Exception) -> None:
        if isinstance(error, Withdrawn):
            self._withdrawals.update(positions := list(positions))
            positions, error = [at for at in positions if self._withdrawals[at] >= self._subscribers], Untaken()
        super().fail(positions, error)

    def let_go(self) -> None:
        self._release = self._release or self._source.park()

    def settled(self, failures: Failures) -> None:
        self._context.tally.written += len(self._origins) - len(failures)
        self._context.metrics.counter("output_sent").record(len(self._origins) - len(failures))
        for position, error in failures.items():
            self._source.fail([self._origins[position]], error)
        (self._release or self._source.release)()
