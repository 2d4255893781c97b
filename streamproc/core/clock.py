"""The one source of time."""

import asyncio
import time
from collections.abc import Callable

from streamproc.core.values import NANOS, Timestamp

_LONGEST_SLEEP = 2.0


class Clock:
    """Wall time from the system and elapsed time from the event loop. Tests pass in one that jumps."""

    def now(self) -> Timestamp:
        return Timestamp(time.time_ns())

    def elapsed(self) -> float:
        """Seconds since some fixed moment; a stepped wall clock does not move it."""
        return asyncio.get_running_loop().time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def sleep_until(self, instant: int) -> None:
        """Until the wall clock shows `instant`, in nanoseconds."""
        # Elapsed time stands still in a suspended machine and ignores a stepped clock, so look again often.
        while (remaining := instant - self.now().nanos) > 0:
            # All who wait look at the same moments, which wakes the process once for a hundred schedules.
            next_look = _LONGEST_SLEEP - self.elapsed() % _LONGEST_SLEEP
            await self.sleep(max(min(remaining / NANOS, next_look), 1e-6))

    def timeout(self, seconds: float | None) -> asyncio.Timeout:
        return asyncio.timeout(seconds)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(seconds, callback)
