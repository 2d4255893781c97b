"""Sets of ticks, and the windows between them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass


class Ticks(ABC):
    """Points on a line of nanoseconds: instants, or readings of a wall clock."""

    @abstractmethod
    def after(self, t: int) -> int | None:
        """The first tick strictly after `t`; None when there are no more."""

    @abstractmethod
    def before(self, t: int) -> int | None:
        """The last tick strictly before `t`; None when there was none."""

    def predecessor(self, tick: int) -> int | None:
        """The tick before, or where the rule would have put it had the ticks begun earlier."""
        return self.before(tick)


@dataclass(frozen=True)
class Steps(Ticks):
    """Even steps both ways from `origin`."""

    origin: int
    step: int

    def after(self, t: int) -> int:
        return t + self.step - (t - self.origin) % self.step

    def before(self, t: int) -> int:
        return t - self.step + (self.origin - t) % self.step


@dataclass(frozen=True)
class Calendar(Ticks):
    """The ticks of a schedule, and the window that each covers."""

    ticks: Ticks
    period: int | None = None

    def after(self, t: int) -> int | None:
        return self.ticks.after(t)

    def before(self, t: int) -> int | None:
        return self.ticks.before(t)

    def window_start(self, tick: int) -> int:
        """The run for `tick` covers the time from here up to, but not including, `tick`."""
        start = tick - self.period if self.period else self.ticks.predecessor(tick)
        return tick if start is None else start

    def windows(self, t: int) -> Iterator[tuple[int, int]]:
        """The start and the tick of each window whose tick is after `t`."""
        while (tick := self.after(t)) is not None:
            yield self.window_start(tick), tick
            t = tick
