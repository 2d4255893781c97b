"""Where a scheduled input keeps its state."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from streamproc.core.context import Context
from streamproc.core.errors import FatalError
from streamproc.engine.scheduling.settings import Scheduled
from streamproc.store.database import open_database
from streamproc.store.postgres import require_extra
from streamproc.store.postgres.url import StateUrl
from streamproc.store.schedules import SavedScheduleState, ScheduleState


@asynccontextmanager
async def open_state(schedule: Scheduled, context: Context) -> AsyncIterator[ScheduleState]:
    name = key = schedule.state_name
    if backfill := context.backfill:
        key = f"{name} from {backfill.start} to {backfill.end}"
    if context.state and schedule.label:
        url = StateUrl.parse(context.state)
        require_extra()
        from streamproc.store.postgres.schedules import open_shared_state

        async with open_shared_state(url, context, name, key) as shared:
            yield shared
    elif context.state and not context.run:
        # One inside another schedule's run is on a single replica already.
        raise FatalError(f"with --state, the scheduled input at {name} needs a label, or every replica would run it")
    elif schedule.label or backfill:
        with open_database(context.data_dir) as database, closing(SavedScheduleState(database, name, key)) as state:
            yield state
    else:
        yield ScheduleState()
