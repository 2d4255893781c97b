"""The runs of a pipeline's schedules: from the store if they have labels, and otherwise from memory."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from streamproc.core.context import Context
from streamproc.core.errors import FatalError
from streamproc.engine.scheduling.settings import Scheduled
from streamproc.server.refusals import Refusal
from streamproc.server.serve.stream import Stream
from streamproc.store.database import open_database
from streamproc.store.postgres import require_extra
from streamproc.store.postgres.url import StateUrl
from streamproc.store.schedules import RunRecord, recent_runs

_SECONDS_TO_ANSWER = 2.0


class History:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._recalled: WeakKeyDictionary[Scheduled, RunRecord | None] = WeakKeyDictionary()

    async def runs(self, stream: Stream, count: int) -> list[RunRecord]:
        """Newest first."""
        schedules = stream.valid.schedules if stream.valid else []
        unlabelled = {each.state_name for each in schedules if not each.label}
        try:
            runs = await self._saved([each.label for each in schedules if each.label], count)
        except (FatalError, TimeoutError) as error:
            self._context.log.error(f"cannot read the run history: {str(error) or 'the database does not answer'}")
            raise Refusal(503, "cannot read the run history; the server's log says why") from None
        runs += [run for run in stream.board.runs if run.schedule in unlabelled]
        return sorted(runs, key=lambda run: run.started, reverse=True)[:count]

    def last_run(self, stream: Stream, schedule: Scheduled) -> RunRecord | None:
        seen = (run for run in reversed(stream.board.runs) if run.schedule == schedule.state_name)
        return next(seen, None) or self._recalled.get(schedule)

    async def recall(self, streams: Iterable[Stream]) -> None:
        """Look up, once, the last run from before this process, so that a listing need not ask the store."""
        schedules = [each for stream in streams if stream.valid for each in stream.valid.schedules]
        with suppress(FatalError, TimeoutError):
            for schedule in (each for each in schedules if each.label and each not in self._recalled):
                self._recalled[schedule] = None
                self._recalled[schedule] = next(iter(await self._saved([schedule.label], 1)), None)

    async def _saved(self, labels: list[str], count: int) -> list[RunRecord]:
        if not labels:
            return []
        if not self._context.state:
            return await asyncio.to_thread(_in_folder, self._context.data_dir, labels, count)
        require_extra()
        from streamproc.store.postgres.schedules import recent_shared_runs

        async with self._context.clock.timeout(_SECONDS_TO_ANSWER):
            return await recent_shared_runs(StateUrl.parse(self._context.state), labels, count)


def _in_folder(data_dir: Path, labels: list[str], count: int) -> list[RunRecord]:
    if not data_dir.exists():
        return []
    with open_database(data_dir) as database:
        return recent_runs(database, labels, count)
