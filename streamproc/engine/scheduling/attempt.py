"""One attempt at one window: a fresh child, drained."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from streamproc.core.chunk import Chunk
from streamproc.core.context import Context
from streamproc.core.durations import format_duration
from streamproc.core.errors import FatalError, describe
from streamproc.core.input import Input, run_input
from streamproc.core.run import Effect, Run
from streamproc.core.sink import Flush, Sink
from streamproc.core.stop import Stop


class Outlet(Sink):
    """Calls the rest of the pipeline in tasks of the schedule's own.

    A run that times out then cancels no write halfway, and a failure further on is not taken for the run's.
    """

    def __init__(self, shared: Sink, tasks: asyncio.TaskGroup) -> None:
        self._sink = shared
        self._tasks = tasks

    async def send(self, chunk: Chunk) -> None:
        await self._call(self._sink.send(chunk))

    async def flush(self, flush: Flush) -> None:
        await self._call(self._sink.flush(flush))

    async def _call(self, call: Coroutine[Any, Any, None]) -> None:
        await asyncio.wait([self._tasks.create_task(call)])


class Attempt(Sink):
    """`move_on` is called if the next run need not wait for this one's acknowledgements. `lost` cuts it short."""

    def __init__(self, run: Run, context: Context, outlet: Outlet, move_on: Callable[[], object], lost: Stop) -> None:
        self.messages = 0
        self.error = ""
        self.is_whole = False
        """Whether the child came to its end, rather than being stopped."""
        self._run = run
        self._context = context
        self._outlet = outlet
        self._move_on = move_on
        self._lost = lost
        self._ending: Flush | None = None
        self._deadline = context.clock.timeout(None)
        self._stack = ExitStack()

    async def drain(self, child: Input, timeout: float | None) -> None:
        effects: dict[object, Effect] = {}
        self._run.effects = effects
        try:
            await self._drain(child, timeout)
            self._run.effects = None
            if self.is_whole and not self.error and not self._lost.requested:
                await self._commit(effects.values())
        finally:
            self._run.effects = None
            for effect in effects.values():
                await effect.close()

    async def _commit(self, effects: Iterable[Effect]) -> None:
        try:
            for effect in effects:
                await effect.commit()
        except Exception as error:
            self.error = describe(error)

    async def _drain(self, child: Input, timeout: float | None) -> None:
        clock, taken_over = self._context.clock, FatalError("another replica has taken over")
        with self._stack, self._context.stop.child(keeps_failures=True) as stop:

            def abort_on_failure() -> None:
                if stop.failure:
                    self.error = describe(stop.failure)
                    self._deadline.reschedule(0)

            try:
                async with self._deadline:
                    self._deadline.reschedule(clock.elapsed() + timeout if timeout else None)
                    with stop.notifying(abort_on_failure), self._lost.notifying(partial(stop.fail, taken_over)):
                        await run_input(child, replace(self._context.for_run(self._run), stop=stop), self)
            except Exception as error:
                timed_out = f"the run took longer than its timeout of {format_duration(timeout or 0)}"
                self.error = self.error or (timed_out if self._deadline.expired() else describe(error))
        self.is_whole |= child in self._run.exhausted and not self._run.is_cut
        if self.error:
            self._run.failed = True
            await self._outlet.flush(Flush(run=self._run))

    async def send(self, chunk: Chunk) -> None:
        await self._unless_failed()
        self.messages += len(chunk)
        await self._outlet.send(chunk)

    async def flush(self, flush: Flush) -> None:
        await self._unless_failed()
        if flush.final and self._ending is None:
            self.is_whole = not self._context.stop.requested
            self._ending = Flush(final=not self.is_whole, run=self._run)
            await self._outlet.flush(self._ending)
            if self._ending.deferred:
                self._on_deferred()
        else:
            await self._outlet.flush(self._ending if self._ending and flush.final else flush)

    async def _unless_failed(self) -> None:
        if self.error:
            # What a failed child still flushes, such as half a summary, goes no further. It is being cancelled.
            await asyncio.Event().wait()

    def _on_deferred(self) -> None:
        # The messages now wait for a longer interval further on, which is not this run's time.
        self._deadline.reschedule(None)
        if self._run.has_position:
            self._stack.enter_context(self._context.stop.notifying(self._move_on))
        else:
            self._move_on()
