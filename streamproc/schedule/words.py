"""The English in which schedules are described."""

from collections.abc import Iterable

from streamproc.core.durations import format_duration
from streamproc.core.values import NANOS
from streamproc.schedule.zones import DAY, HOUR, MINUTE, WEEK

_UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": NANOS}


def listed(items: Iterable[object]) -> str:
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last


def counted(amount: int, unit: str) -> str:
    return f"{amount} {unit}{'' if amount == 1 else 's'}"


def every(amount: int, unit: str) -> str:
    return f"every {unit if amount == 1 else counted(amount, unit)}"


def length(nanos: int) -> str:
    whole = (counted(nanos // size, unit) for unit, size in _UNITS.items() if nanos % size == 0)
    return next(whole, format_duration(nanos / NANOS))


def every_length(nanos: int) -> str:
    return f"every {length(nanos).removeprefix('1 ')}"


def ordinal(number: int) -> str:
    return f"{number}{'th' if 10 < number % 100 < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def time_of_day(nanos: int) -> str:
    text = f"{nanos // HOUR:02}:{nanos // MINUTE % 60:02}:{nanos // NANOS % 60:02}"
    return text.removesuffix(":00")
