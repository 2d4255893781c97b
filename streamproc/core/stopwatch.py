"""A timer that can be paused."""

import asyncio
from collections.abc import Callable

from streamproc.core.clock import Clock


class Stopwatch:
    """Calls `ring` once it has run for `limit` seconds in all. With no limit, or one of zero, it never rings."""

    def __init__(self, clock: Clock, limit: float | None, ring: Callable[[], object]) -> None:
        self._clock = clock
        self._limit = limit
        self._ring = ring
        self._spent = 0.0
        self._since = 0.0
        self._alarm: asyncio.TimerHandle | None = None

    def run(self, running: bool) -> None:
        if running and self._alarm is None and self._limit:
            self._since = self._clock.elapsed()
            self._alarm = self._clock.call_later(self._limit - self._spent, self._ring)
        elif not running and self._alarm is not None:
            self._spent += self._clock.elapsed() - self._since
            self._alarm.cancel()
            self._alarm = None

    def reset(self) -> None:
        """Back to zero, and paused."""
        self.run(False)
        self._spent = 0.0
