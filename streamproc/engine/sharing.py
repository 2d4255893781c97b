"""One input or one output, used from several places."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from streamproc.core.component import Component
from streamproc.core.context import Context
from streamproc.core.input import Input, run_input
from streamproc.core.output import Output, attach_output
from streamproc.core.sink import Flush, Relay, Shared, Sink


@dataclass
class _Reading:
    context: Context
    is_exhausted: bool = False
    """Whether the input came to its own end, and was not stopped."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    closed: asyncio.Event = field(default_factory=asyncio.Event)

    def is_repeated_by(self, reader: Component, context: Context) -> bool:
        """A restart, or another run of a schedule, opens an input that has ended."""
        return self.closed.is_set() and (reader is self.context.component or context.run is not self.context.run)


class _Watched(Relay):
    def __init__(self, sink: Sink, reading: _Reading) -> None:
        super().__init__(sink)
        self._reading = reading

    async def flush(self, flush: Flush) -> None:
        if flush.final and not self._reading.ended.is_set():
            self._reading.is_exhausted = not self._reading.context.stop.requested
            self._reading.ended.set()
        await self.sink.flush(flush)


class SharedInput:
    """Gives each message to one reader: the first. The others stand by, and one takes over if it is stopped."""

    def __init__(self) -> None:
        self._latest: _Reading | None = None

    async def run(self, input: Input, context: Context, sink: Sink) -> None:
        while (other := self._latest) and not other.is_repeated_by(context.component, context):
            async with context.stop.interrupting():
                await other.ended.wait()
            if other.is_exhausted or context.stop.requested:
                return
            # It closes once its messages are acknowledged, and a batch that both feed may be holding them.
            await sink.flush(Flush(can_wait=True))
            await other.closed.wait()
            if other is self._latest:
                break
        reading = self._latest = _Reading(context)
        try:
            await run_input(input, context, _Watched(sink, reading))
        finally:
            reading.ended.set()
            reading.closed.set()


class _Writer(Relay):
    """Keeps one writer's end from the output, for as long as others may still write."""

    def __init__(self, sink: Sink, all_writers: "set[_Writer]") -> None:
        super().__init__(sink)
        self._all_writers = all_writers
        self.has_ended = False

    async def flush(self, flush: Flush) -> None:
        self.has_ended |= flush.final
        if flush.final and not all(writer.has_ended for writer in self._all_writers):
            flush = Flush(can_wait=True)
        await self.sink.flush(flush)


class SharedOutput:
    """Is open while anything is attached to it. Writers come and go in their own tasks, so it has one of its own."""

    def __init__(self, output: Output, context: Context, tasks: asyncio.TaskGroup) -> None:
        self._output = output
        self._context = context
        self._tasks = tasks
        self._writers: set[_Writer] = set()
        self._opening = asyncio.Lock()
        self._unused = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def attach(self, context: Context) -> AsyncIterator[Sink]:
        async with self._opening:
            sink = next(iter(self._writers)).sink if self._writers else await self._open(context)
            self._writers.add(writer := _Writer(sink, self._writers))
        keeper = self._keeper
        assert keeper
        try:
            yield writer
        except BaseException:
            if len(self._writers) == 1:
                keeper.cancel()
            raise
        finally:
            self._writers.remove(writer)
            if not self._writers:
                self._unused.set()
                await _finished(keeper)

    async def _open(self, first_writer: Context) -> Sink:
        if self._keeper:
            await _finished(self._keeper)
        self._unused.clear()
        opened: asyncio.Future[Sink] = asyncio.get_running_loop().create_future()
        context = replace(self._context, activity=first_writer.activity)
        self._keeper = self._tasks.create_task(self._keep_open(context, opened))
        try:
            return await opened
        except asyncio.CancelledError:
            self._keeper.cancel()
            raise

    async def _keep_open(self, context: Context, opened: asyncio.Future[Sink]) -> None:
        async with attach_output(self._output, context) as sink:
            if not opened.cancelled():
                opened.set_result(Shared(sink))
                await self._unused.wait()


async def _finished(task: asyncio.Task[None]) -> None:
    """Wait for a task whose failure is its group's business."""
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
