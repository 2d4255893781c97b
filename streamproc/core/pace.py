"""How many messages to take on at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamproc.core.context import Context

_SECONDS = 0.1


class Pace:
    """As many messages as the pipeline gets through in a moment.

    Behind a slow processor a whole chunk could take minutes, in which nothing would come out and a stop would
    have to wait. Behind fast ones `size` soon outgrows any chunk.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self.size = 1

    @contextmanager
    def timing(self, count: int) -> Iterator[None]:
        began = self._elapsed()
        yield
        fitting = int(count * _SECONDS / max(self._elapsed() - began, 1e-6))
        self.size = max(1, min(fitting, max(self.size, 4 * count)))

    def _elapsed(self) -> float:
        return self._context.clock.elapsed() - self._context.tally.round_trips
