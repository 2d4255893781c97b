"""Processors that see all of an interval, a run or a finite input before they give anything."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import ClassVar

from streamproc.core.ack import Ack, Failures
from streamproc.core.chunk import Chunk
from streamproc.core.context import Context
from streamproc.core.courier import courier
from streamproc.core.message import Message
from streamproc.core.processor import Processor, rejecting_errors
from streamproc.core.run import Run
from streamproc.core.sink import Flush, Relay, Shared, Sink
from streamproc.core.values import Meta

_RESULTS_AT_ONCE = 1024


class Gathering(ABC):
    """What has been gathered of one interval."""

    @abstractmethod
    def add(self, chunk: Chunk) -> Failures:
        """Take the messages in. Those returned, by index, were left out: they are flagged and go on at once."""

    @abstractmethod
    def results(self, meta: Meta) -> Iterable[Message]:
        """Called once, perhaps with nothing added. `meta` is for messages that are made here."""


class GatheringProcessor(Processor):
    """Implement `begin`. Source messages are acknowledged once the results that they went into are delivered."""

    holds_messages: ClassVar[bool] = True

    def begin(self, context: Context) -> Gathering:
        raise NotImplementedError

    @asynccontextmanager
    async def attach(self, context: Context, sink: Sink) -> AsyncIterator[Sink]:
        sink = Shared(sink)
        # The source messages are gone by the time a result fails, so results are replayed from here.
        async with courier(sink, context, "replay") as results:
            yield _Gatherer(self, context, results, rejecting_errors(sink) if context.rejects_errors else sink)


@dataclass
class _Held:
    gathering: Gathering
    releases: list[Callable[[], None]] = field(default_factory=list)

    def settled(self, failures: Failures) -> None:
        # Results come back failed only when the pipeline is being torn down, and then nothing is acknowledged.
        if not failures:
            for release in self.releases:
                release()


class _Gatherer(Relay):
    def __init__(self, processor: GatheringProcessor, context: Context, results: Sink, flagged: Sink) -> None:
        super().__init__(results)
        self._processor = processor
        self._context = context
        self._flagged = flagged
        self._held: dict[Run | None, _Held] = {}
        self._last_ended: Flush | None = None

    async def send(self, chunk: Chunk) -> None:
        # Behind a scheduled input each run is gathered apart; inside a schedule, all belongs to its own run.
        held = self._held_for(None if self._context.run else chunk.ack.run)
        errors = held.gathering.add(chunk)
        left_out = chunk.part(sorted(errors)) if errors else None
        held.releases.append(chunk.ack.park())
        if left_out:
            flagged = map(self._context.flag, left_out.messages, [errors[index] for index in sorted(errors)])
            await self._flagged.send(left_out.with_messages(list(flagged)))

    async def flush(self, flush: Flush) -> None:
        run = None if self._context.run else flush.run
        if run and run.failed:
            self._held.pop(run, None)
        elif flush.final or run:
            is_new = self._last_ended is None or (run is not None and run is not self._last_ended.run)
            if is_new and (run or not self._held):
                self._held_for(run)
            self._last_ended = flush
            await self._emit(list(self._held) if flush.final else [run])
        elif flush.can_wait:
            flush.deferred = True
        else:
            await self._emit(list(self._held))
        await self.sink.flush(flush)

    def _held_for(self, run: Run | None) -> _Held:
        if run not in self._held:
            self._held[run] = _Held(self._processor.begin(self._context))
        return self._held[run]

    async def _emit(self, runs: Sequence[Run | None]) -> None:
        for key in runs:
            if held := self._held.pop(key, None):
                run = key or self._context.run
                whole = Ack(held.settled)
                results = iter(held.gathering.results(run.meta if run else self._context.meta))
                while messages := list(islice(results, _RESULTS_AT_ONCE)):
                    await self.sink.send(Chunk(messages, _part_of(whole, run)))
                whole.release()


def _part_of(whole: Ack, run: Run | None) -> Ack:
    def settled(failures: Failures) -> None:
        for error in islice(failures.values(), 1):
            whole.fail([0], error)
        whole.release()

    whole.hold()
    return Ack(settled, run=run)
