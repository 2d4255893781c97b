"""Which window a scheduled input runs next."""

from typing import NamedTuple

from streamproc.core.run import Backfill
from streamproc.engine.scheduling.settings import Scheduled, nanos
from streamproc.schedule.calendar import Ticks
from streamproc.store.schedules import Position


class Window(NamedTuple):
    start: int
    end: int


class Plan:
    """Follows the clock, from a saved position if the schedule catches up."""

    def __init__(self, schedule: Scheduled, saved: Position | None, now: int) -> None:
        self._schedule = schedule
        self._has_run = False
        self._up_since = now
        if saved and schedule.catch_up != "none":
            self.resume(saved)
        else:
            # A clock that was set back must not bring a tick round again.
            done = saved.floor if saved and not self.counts_elapsed_time else 0
            self.resume(Position(anchor=now, floor=max(now - 1, done)))

    @property
    def counts_elapsed_time(self) -> bool:
        """Whether its ticks are tied to nothing but each other."""
        return bool(self._schedule.every) and not self._schedule.align and self._schedule.catch_up == "none"

    @property
    def ticks(self) -> Ticks:
        return self._calendar

    def resume(self, position: Position) -> None:
        self.position = position
        follows_last = self._schedule.every and position.last is not None
        self._calendar = self._schedule.calendar(position.floor if follows_last else position.anchor)

    def fall_in_with(self, saved: Position, now: int) -> None:
        """Keep to the ticks of other replicas, if the next of those is still to come."""
        if now - nanos(self._schedule.delay) < saved.floor + nanos(self._schedule.every):
            self.resume(saved)

    def next_window(self, now: int) -> Window | None:
        """The window of the next tick, which may be in the future; None when the schedule is over."""
        first = self._calendar.after(self.position.floor)
        if first is None:
            return None
        tick, due_until = first, now - nanos(self._schedule.delay)
        if self._schedule.catch_up != "all" and first <= due_until:
            tick = self._calendar.before(due_until + 1) or first
        # Ticks missed in an overrun, or in a wait for the lock, join this window; those missed while the pipeline was
        # down do not.
        if self._schedule.period or not (self._has_run or tick == first or first >= self._up_since):
            return Window(self._calendar.window_start(tick), tick)
        last = self.position.last
        return Window(self._calendar.window_start(first) if last is None else last, tick)

    def advance(self, window: Window) -> Position:
        self._has_run = True
        self.position = Position(self.position.anchor, window.end, window.end)
        return self.position


class BackfillPlan(Plan):
    """Every window inside a stretch of the past, whatever the clock says."""

    def __init__(self, schedule: Scheduled, saved: Position | None, backfill: Backfill) -> None:
        self._schedule = schedule
        self._backfill = backfill
        self.resume(saved or Position(anchor=backfill.start, floor=backfill.start))

    @property
    def counts_elapsed_time(self) -> bool:
        return False

    def next_window(self, now: int) -> Window | None:
        tick: int | None = max(self.position.floor, self._backfill.start + nanos(self._schedule.period) - 1)
        while tick is not None and (tick := self._calendar.after(tick)) is not None and tick <= self._backfill.end:
            if (start := self._calendar.window_start(tick)) >= self._backfill.start:
                return Window(start, tick)
        return None
