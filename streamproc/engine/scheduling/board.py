"""Where the scheduled inputs of a pipeline show themselves to whoever operates it."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from streamproc.store.schedules import RunRecord

BOARD = "schedules", ""
"""The key of a `Board` among a context's resources."""

RUNS_REMEMBERED = 100


class Controls(Protocol):
    def next_run(self) -> int | None:
        """When the next run is to start, jitter aside."""

    def obstacle(self) -> str | None:
        """Why `run_now` cannot be called."""

    def run_now(self) -> None: ...


class Board:
    def __init__(self) -> None:
        self.schedules: dict[str, Controls] = {}
        self.runs: deque[RunRecord] = deque(maxlen=RUNS_REMEMBERED)
        """Oldest first. A record is brought up to date when its attempt ends."""

    @contextmanager
    def showing(self, name: str, controls: Controls) -> Iterator[None]:
        self.schedules[name] = controls
        try:
            yield
        finally:
            self.schedules.pop(name, None)
