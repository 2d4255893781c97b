"""Which window a scheduled input runs next."""

from dataclasses import replace
from typing import NamedTuple

from streamproc.core.durations import nanos
from streamproc.core.run import Backfill
from streamproc.engine.scheduling.settings import Scheduled
from streamproc.schedule.calendar import Ticks
from streamproc.store.schedules import Position

_MILLISECOND = 10**6


class Window(NamedTuple):
    start: int
    end: int


class EarlyWindow(Window):
    """Ends before its tick, because somebody has asked for a run now."""


class Plan:
    """Follows the clock, from a saved position if the schedule catches up."""

    def __init__(self, schedule: Scheduled, saved: Position | None, now: int) -> None:
        self._schedule = schedule
        self._has_run = False
        self._up_since = now
        self._covered_until = 0
        if saved and schedule.catch_up != "none":
            self.resume(saved)
        else:
            # A clock that was set back must not bring a tick round again.
            done = saved.floor if saved and not self.counts_elapsed_time else 0
            self.resume(Position(anchor=now, floor=max(now - 1, done)))
            self._covered_until = (saved.last or 0) if saved and done else 0

    @property
    def counts_elapsed_time(self) -> bool:
        """Whether its ticks are tied to nothing but each other."""
        return bool(self._schedule.every) and not self._schedule.align and self._schedule.catch_up == "none"

    @property
    def ticks(self) -> Ticks:
        return self._calendar

    def resume(self, position: Position) -> None:
        self.position = position
        self._covered_until = position.last or 0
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
            start = self._calendar.window_start(tick)
        else:
            start = self._calendar.window_start(first) if self.position.last is None else self.position.last
        was_begun_early = start < self._covered_until < tick and not self._overlaps(tick)
        return Window(self._covered_until if was_begun_early else start, tick)

    def window_now(self, now: int) -> Window | None:
        """As much of the next window as has passed, if any has. Its tick is left the rest."""
        window, due_until = self.next_window(now), now - nanos(self._schedule.delay)
        if window is None or window.end <= due_until:
            return window
        end = due_until - due_until % _MILLISECOND
        if self._overlaps(window.end):
            return EarlyWindow(end - nanos(self._schedule.period), end)
        return EarlyWindow(window.start, end) if window.start < end else None

    def _overlaps(self, tick: int) -> bool:
        """Whether `period` makes windows share data on purpose, so that each must keep its whole length."""
        previous = self._calendar.ticks.predecessor(tick)
        return previous is not None and self._calendar.window_start(tick) < previous

    def advance(self, window: Window) -> Position:
        self._covered_until = window.end
        if isinstance(window, EarlyWindow):
            self.position = replace(self.position, last=window.end)
        else:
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
