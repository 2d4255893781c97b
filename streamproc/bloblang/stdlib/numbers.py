"""Rounding and picking numbers."""

import math
from collections.abc import Callable

from streamproc.bloblang.errors import MappingError
from streamproc.bloblang.library import Example, method
from streamproc.bloblang.values import MAX_INT, MIN_INT, as_float
from streamproc.core.values import Value


def _whole(number: int | float, rounding: Callable[[float], int]) -> int | float:
    return rounding(number) if type(number) is float and MIN_INT <= number <= MAX_INT else number


def _half_away_from_zero(number: float) -> int:
    fraction, whole = math.modf(number)
    return int(whole) + int(fraction * 2)


@method(Example("root = [2.5.round(), (-2.5).round(), 2.4.round()]", "{}", "[3,-3,2]"))
def round_(number: int | float) -> int | float:
    """The nearest whole number. Halves go away from zero."""
    return _whole(number, _half_away_from_zero)


@method(Example("root = this.hours.floor()", '{"hours":7.9}', "7"))
def floor(number: int | float) -> int | float:
    """The nearest whole number that is not greater."""
    return _whole(number, math.floor)


@method(Example("root = this.pages.ceil()", '{"pages":2.1}', "3"))
def ceil(number: int | float) -> int | float:
    """The nearest whole number that is not less."""
    return _whole(number, math.ceil)


@method(Example("root = this.change.abs()", '{"change":-4}', "4"))
def abs_(number: int | float) -> int | float:
    """The number without its sign."""
    return abs(number)


def _some_numbers(items: list[Value]) -> list[float]:
    if not items:
        raise MappingError("the array is empty")
    return [as_float(item) for item in items]


@method(Example("root = this.bids.max()", '{"bids":[3,9,4]}', "9"))
def max_(items: list[Value]) -> float:
    """The greatest number in an array."""
    return max(_some_numbers(items))


@method(Example("root = this.bids.min()", '{"bids":[3,9,4]}', "3"))
def min_(items: list[Value]) -> float:
    """The least number in an array."""
    return min(_some_numbers(items))


@method(Example("root = this.prices.sum()", '{"prices":[3,1.5]}', "4.5"))
def sum_(items: list[Value] | int | float) -> int | float:
    """The total of an array of numbers. A single number is its own total."""
    if not isinstance(items, list):
        return items
    # The built-in `sum` corrects rounding errors in some Python versions, and Bento does not.
    total = 0.0
    for item in items:
        total += as_float(item)
    return total
