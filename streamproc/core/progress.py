"""How far the inputs of a finite job have come."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias


class Extent(NamedTuple):
    done: float
    total: float
    unit: Literal["bytes", "messages", "nanoseconds"]


Measure: TypeAlias = Callable[[], Extent | None]
"""Gives None while the total is not known. It is called from another thread, so it may only look."""
