"""Calendar arithmetic: pure functions of time. An instant is an int, nanoseconds since the epoch."""

from streamproc.schedule.cadence import Cadence
from streamproc.schedule.calendar import Calendar
from streamproc.schedule.settings import Schedule
from streamproc.schedule.times import Time

__all__ = ["Cadence", "Calendar", "Schedule", "Time"]
