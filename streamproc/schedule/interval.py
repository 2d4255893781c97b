"""Ticks at a fixed interval."""

from datetime import date, tzinfo

from streamproc.schedule.calendar import Steps, Ticks
from streamproc.schedule.zones import HOUR, WEEK, OnceEach, WheneverShown, midnight

_A_MONDAY = midnight(date(1970, 1, 5))


def round_times(step: int, zone: tzinfo) -> Ticks:
    """Multiples of `step` on the zone's clock. They depend on no start, so every process finds the same ones."""
    readings = Steps(0 if step % WEEK else _A_MONDAY, step)
    # Short steps stay even through a change of the clock. Long ones cannot be both even and round.
    return WheneverShown(readings, zone) if step <= HOUR else OnceEach(readings, zone)
