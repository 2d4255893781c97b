"""A scheduled input at work: waiting for ticks, running windows, and saving how far it has come."""

import asyncio
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from typing import Literal

from streamproc.core.backoff import growing_delays
from streamproc.core.context import Context
from streamproc.core.durations import format_duration
from streamproc.core.errors import FatalError
from streamproc.core.input import Input
from streamproc.core.metrics import Reading
from streamproc.core.run import Run
from streamproc.core.sink import Flush, Shared, Sink
from streamproc.core.tasks import task_group
from streamproc.core.values import NANOS
from streamproc.engine.scheduling.attempt import Attempt, Outlet
from streamproc.engine.scheduling.gauges import note_success, readings
from streamproc.engine.scheduling.plan import BackfillPlan, Plan, Window
from streamproc.engine.scheduling.settings import Scheduled
from streamproc.store.database import open_database
from streamproc.store.schedules import RunRecord, SavedScheduleState, ScheduleState, Status

_LOCK_POLL = 0.2
_CLOCK_SLACK = 1.0


async def run_on_schedule(schedule: Scheduled, child: Input, context: Context, sink: Sink) -> None:
    with _state_of(schedule, context) as state:
        async with task_group() as tasks:
            runner = _Runner(schedule, child, context, state, Outlet(Shared(sink), tasks))
            with context.metrics.sampling(runner.readings):
                await runner.run()


@contextmanager
def _state_of(schedule: Scheduled, context: Context) -> Iterator[ScheduleState]:
    if not schedule.label and not context.backfill:
        yield ScheduleState()
        return
    name = key = schedule.state_name
    if backfill := context.backfill:
        key = f"{name} from {backfill.start} to {backfill.end}"
    with open_database(context.data_dir) as database, closing(SavedScheduleState(database, name, key)) as state:
        yield state


class _Runner:
    def __init__(
        self, schedule: Scheduled, child: Input, context: Context, state: ScheduleState, outlet: Outlet
    ) -> None:
        self._schedule = schedule
        self._child = child
        self._context = context
        self._state = state
        self._outlet = outlet
        self._saved = state.position()
        if context.backfill:
            self._plan: Plan = BackfillPlan(schedule, self._saved, context.backfill)
        else:
            self._plan = Plan(schedule, self._saved, self._now())
        if self._saved is None and schedule.catch_up != "none":
            # Ticks missed from now on are owed, even if there never is a first run.
            state.save(self._plan.position)
            self._saved = state.position()
        self._first_floor = self._plan.position.floor
        if context.metrics.enabled:
            note_success(context, state.last_success())

    def readings(self) -> Iterator[Reading]:
        done_until = max(self._first_floor, self._saved.floor if self._saved else 0)
        return readings(self._schedule, self._plan.ticks, done_until, self._context)

    async def run(self) -> None:
        stop, limit = self._context.stop, 0 if self._context.backfill else self._schedule.max_runs
        last: asyncio.Task[bool] | None = None
        async with task_group() as windows:
            for _ in range(limit) if limit else count():
                window = None
                if not stop.requested:
                    async with stop.interrupting():
                        window = await self._next_window()
                if window is None:
                    break
                moved_on = asyncio.Event()
                last = windows.create_task(self._see_through(window, moved_on, last))
                await moved_on.wait()
            await self._outlet.flush(Flush(final=True))
        if self._context.backfill and not stop.requested:
            self._state.save(None)

    async def _next_window(self) -> Window | None:
        """Wait until a window is due, and take the lock for it."""
        while window := self._plan.next_window(self._now()):
            if not self._context.backfill:
                await self._wait_for(window.end)
            await self._lock()
            if (saved := self._state.position()) and saved != self._saved:
                # Another process has run this schedule in the meantime.
                self._saved = saved
                self._plan.resume(saved)
            elif (window := self._plan.next_window(self._now())) and window.end <= self._now():
                return window
            self._state.unlock()
            if self._context.backfill:
                await self._context.clock.sleep(_LOCK_POLL)
        return None

    async def _wait_for(self, tick: int) -> None:
        clock, schedule = self._context.clock, self._schedule
        moment, longest = schedule.moment_for(tick), None
        if self._plan.counts_elapsed_time:
            longest = (schedule.every or 0) + (moment - tick) / NANOS
            longest = max(0, min(longest, (moment - self._now()) / NANOS)) + _CLOCK_SLACK
        try:
            async with clock.timeout(longest):
                await clock.sleep_until(moment)
        except TimeoutError:
            self._context.log.warn("the clock was set back; counting the interval from now")
            self._plan = Plan(schedule, None, self._now() - (moment - tick))

    async def _lock(self) -> None:
        if not self._state.try_lock():
            self._context.log.warn_once(f'another process is running "{self._schedule.state_name}"; taking turns')
            while not self._state.try_lock():
                await self._context.clock.sleep(_LOCK_POLL)

    async def _see_through(
        self, window: Window, moved_on: asyncio.Event, previous: "asyncio.Task[bool] | None"
    ) -> bool:
        """Whether this window, and all before it, are done."""
        position = self._plan.advance(window)
        try:
            run = await self._attempt_until_done(window, moved_on)
            if run is None or (previous and not await previous):
                return False
            self._state.save(position)
            self._saved = position
            if self._context.backfill:
                self._context.backfill.on_done(run)
            return True
        finally:
            self._state.unlock()
            moved_on.set()

    async def _attempt_until_done(self, window: Window, moved_on: asyncio.Event) -> Run | None:
        context, on_error = self._context, self._schedule.on_error
        for number, delay in enumerate(growing_delays(1.0, 60.0, 2), 1):
            run = self._schedule.new_run(*window)
            record = await self._attempt(run, number, moved_on)
            log = context.log.with_fields(run_id=run.id)
            if record.status == "succeeded":
                note_success(context, record.finished)
                log.debug(f"the run is done, with {record.messages} message(s)")
                return run
            if record.status == "skipped":
                log.error(f"the run failed and is skipped: {record.error}")
                return run
            if record.status == "failed" and on_error == "stop":
                context.stop.fail(FatalError(f"the run {run.id} failed, and on_error is stop: {record.error}"))
            elif record.status == "failed":
                log.error(f"the run failed, trying again in {format_duration(delay)}: {record.error}")
            async with context.stop.interrupting():
                await context.clock.sleep(delay)
            if context.stop.requested:
                break
        return None

    async def _attempt(self, run: Run, number: int, moved_on: asyncio.Event) -> RunRecord:
        kind: Literal["live", "backfill"] = "backfill" if self._context.backfill else "live"
        record = RunRecord(run.schedule, run.id, kind, run.start.nanos, run.end.nanos, number, self._now())
        self._state.record(record)
        attempt = Attempt(run, self._context, self._outlet, moved_on.set)
        status: Status = "interrupted"
        try:
            await attempt.drain(self._child, self._schedule.timeout)
            if attempt.error:
                status = "skipped" if self._schedule.on_error == "skip" else "failed"
            elif attempt.is_whole:
                status = "succeeded"
        finally:
            record.status, record.finished = status, self._now()
            record.messages, record.error = attempt.messages, attempt.error
            self._state.record(record)
        return record

    def _now(self) -> int:
        return self._context.clock.now().nanos
