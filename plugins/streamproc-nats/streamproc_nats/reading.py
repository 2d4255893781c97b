"""What both inputs do: keep a subscription alive, and answer each message once its fate is known."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, ClassVar, NamedTuple

from nats import errors

from streamproc.plugin import Chunks, Context, Failures, Withdrawn, describe, in_background
from streamproc_nats.connection import Connection, Connects

CHUNK_SIZE = 1024
_PARTING_TIMEOUT = 5.0


class Reads(Connects):
    lacks: ClassVar[dict[str, Any]] = {"extract_tracing_map": "", "new_root_span_with_link": False}

    queue: str = ""
    """A queue group, whose members share the messages."""


class Answer(NamedTuple):
    subject: str
    payload: bytes
    headers: Mapping[str, str] = {}


def nak(delay: float) -> bytes:
    return b'-NAK {"delay": %d}' % (delay * 1e9) if delay else b"-NAK"


class Reader(ABC):
    def __init__(self, settings: Reads, context: Context) -> None:
        self.context = context
        self.connection = Connection(settings, context)
        self.answers: asyncio.Queue[Answer] = asyncio.Queue()
        self._address = settings.address

    @abstractmethod
    async def subscribe(self) -> None:
        """Called for each new connection."""

    @abstractmethod
    def chunks(self) -> Chunks: ...

    @abstractmethod
    async def leave(self) -> None:
        """Called on a live connection, after the last chunk is settled."""

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[Chunks]:
        try:
            await self.connect()
            async with in_background(self._send_answers()):
                try:
                    yield self.chunks()
                finally:
                    await self._part()
        finally:
            await self.connection.close()

    async def connect(self) -> None:
        await self.context.connect(self._address, self._attempt)

    async def reconnect(self) -> None:
        self.context.log.warn(describe(self.connection.loss))
        await self.connect()

    def report(self, failures: Failures, fate: str) -> None:
        if failed := [error for error in failures.values() if not isinstance(error, Withdrawn)]:
            self.context.log.error(f"{len(failed)} message(s) were not delivered and {fate}: {describe(failed[0])}")

    async def _attempt(self) -> None:
        await self.connection.connect()
        try:
            await self.connection.while_up(self.subscribe())
            await self.connection.confirm()
        finally:
            self.connection.require_permissions()

    async def _send_answers(self) -> None:
        while True:
            answer = await self.answers.get()
            try:
                await self.connection.client.publish(
                    answer.subject, answer.payload, headers=dict(answer.headers) or None
                )
            except errors.Error as error:
                # Without a connection, JetStream sends the message again and a requester times out.
                if self.connection.is_up:
                    self.context.log.error(f"cannot answer a NATS message: {describe(error)}")
            self.answers.task_done()

    async def _part(self) -> None:
        with suppress(errors.Error, OSError):
            async with self.context.clock.timeout(_PARTING_TIMEOUT):
                await self.answers.join()
                if self.connection.is_up:
                    await self.leave()
                    await self.answers.join()
                    await self.connection.confirm()
