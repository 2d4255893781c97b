"""What the line of progress looks like. No other module knows of rich."""

import os
import sys
import time
from collections import deque
from contextlib import suppress
from datetime import timedelta

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Table

from streamproc.core.progress import Extent

_SAMPLES = 50
"""Rates are of the time that these span, which is about ten seconds."""
_BAR_WIDTH = 24
_MARGIN = 3
"""Room for the ^C that a terminal echoes."""


class ProgressLine:
    def __init__(self, began: float) -> None:
        self._began = began
        self._console = Console(file=sys.stderr, force_terminal=True, highlight=False)
        self._counts = deque([(began, 0.0)], _SAMPLES)
        self._shares: deque[tuple[float, float]] = deque(maxlen=_SAMPLES)

    def render(self, count: int, extent: Extent | None) -> str:
        now = time.monotonic()
        rate = _rate(self._counts, now, count)
        words = [f"{count:,} read", f"{rate:,.{0 if rate >= 10 else 1}f}/s", _duration(now - self._began)]
        row, bar = Table.grid(padding=(0, 1)), []
        if extent and extent.total:
            share = max(0, min(extent.done / extent.total, 1))
            words.insert(0, f"{int(share * 100)}%")
            if (speed := _rate(self._shares, now, share)) > 0 and share < 1:
                words.append(f"{_duration((1 - share) / speed + 1)} left")
            # The bar gives way before the words do.
            row.add_column(width=min(_BAR_WIDTH, self._width() // 5))
            bar = [ProgressBar(total=1, completed=share)]
        row.add_column(no_wrap=True, overflow="crop", max_width=self._width() * (5 - len(bar)) // 5 - 1)
        row.add_row(*bar, "  ".join(words))
        self._console.size = self._width(), 1
        with self._console.capture() as captured:
            self._console.print(row, end="")
        return captured.get().partition("\n")[0]

    def _width(self) -> int:
        columns = 0
        with suppress(OSError):
            columns = os.get_terminal_size(2).columns
        return max((columns or 80) - _MARGIN, 5)


def _rate(samples: deque[tuple[float, float]], now: float, value: float) -> float:
    samples.append((now, value))
    then, earlier = samples[0]
    return max(value - earlier, 0) / (now - then) if now > then else 0


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=int(min(seconds, 1e9))))
