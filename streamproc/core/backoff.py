"""Pauses between attempts."""

from collections.abc import Iterator


def growing_delays(first: float, longest: float, factor: float = 1.5) -> Iterator[float]:
    delay = min(first, longest)
    while True:
        yield delay
        delay = min(delay * factor, longest)
