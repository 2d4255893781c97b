"""What the SQL processors do."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamproc.clients.sql.connection import Unavailable
from streamproc.clients.sql.database import Database
from streamproc.clients.sql.statements import Statements
from streamproc.clients.sql.work import Work
from streamproc.core.backoff import growing_delays
from streamproc.core.turns import DatabaseUser
from streamproc.plugin import Chunk, Context, Processor, Step

_LONGEST_OUTAGE = 30.0
"""Seconds to wait for the database, which outlasts a restart. After that, messages are flagged until it is back."""
_ONE_SELECT = re.compile(r"\s*select\b[^;]*;?\s*", re.I)


class SqlProcessor(Statements, DatabaseUser, Processor):
    @property
    def database_use(self) -> tuple[str, bool]:
        return self.dsn, not _ONE_SELECT.fullmatch(self.sql)

    @property
    def keeps_rows(self) -> bool:
        """Whether the rows of the result replace the message."""
        return True

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Step]:
        async with Database.open(self, context) as database:
            await database.prepare(insist=self.init_verify_conn)
            yield _Querying(self, database, context).step


class _Querying:
    def __init__(self, settings: SqlProcessor, database: Database, context: Context) -> None:
        self._settings = settings
        self._database = database
        self._context = context
        self._make = settings.maker(context)
        self._down_since: float | None = None

    async def step(self, chunk: Chunk) -> Chunk:
        work = Work(self._settings, self._make, chunk, self._context)
        await self._run(work)
        messages = list(chunk.messages)
        for position, rows in work.rows.items():
            messages[position] = messages[position].with_value(rows)
        return self._context.flag_each(chunk.with_messages(messages), work.failures)

    async def _run(self, work: Work) -> None:
        clock = self._context.clock
        for delay in growing_delays(0.05, 2.0):
            try:
                await work.run(self._database, keep_rows=self._settings.keeps_rows)
            except Unavailable as error:
                if self._down_since is None:
                    self._down_since = clock.elapsed()
                if clock.elapsed() - self._down_since >= _LONGEST_OUTAGE:
                    work.give_up(error)
                    return
                self._context.log.warn(f"waiting for {error}")
                await clock.sleep(delay)
            else:
                self._down_since = None
                return
