"""Seeing chunks through: replaying what is rejected, and waiting for the last acknowledgement."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal, TypeAlias

from streamproc.core.ack import Ack, Failures
from streamproc.core.chunk import Chunk
from streamproc.core.context import Context
from streamproc.core.errors import FatalError, Undeliverable, Withdrawn, describe
from streamproc.core.sink import Relay, Shared, Sink
from streamproc.core.tasks import in_background

OnFailure: TypeAlias = Literal["replay", "discard", "report"]
"""What becomes of a message that was not delivered: sent again, given up on, or reported to its source."""

_LONGEST_PAUSE = 1.0


@asynccontextmanager
async def courier(sink: Sink, context: Context, on_failure: OnFailure) -> AsyncIterator[Sink]:
    """A sink in front of `sink`. Leaving the block flushes, and waits until all that was sent is settled."""
    front = _Courier(Shared(sink), context, on_failure)
    try:
        async with in_background(front.handle_failures()):
            yield front
            await front.flush(final=True)
            await front.all_settled.wait()
    finally:
        # What was delivered before a crash or a forced stop can still be committed.
        for delivery in list(front.in_flight):
            delivery.abandon()


class _Delivery(Ack):
    """The acknowledgement of one chunk over all its attempts."""

    __slots__ = ("attempts", "courier", "failures", "kept", "positions", "source")

    def __init__(self, courier: "_Courier", chunk: Chunk) -> None:
        super().__init__(insists=courier.on_failure == "replay")
        self.courier = courier
        self.source = chunk.ack
        self.positions = chunk.origins
        self.kept = chunk.under(self) if self.insists else None
        self.replayed = chunk.ack.replayed
        self.attempts = 1
        self.failures: Failures = {}

    def settled(self, failures: Failures) -> None:
        if self not in self.courier.in_flight:
            return
        withdrawn: Failures = {i: error for i, error in failures.items() if isinstance(error, Withdrawn)}
        self.report(withdrawn)
        self.courier.context.tally.read -= len(withdrawn)
        self.failures = {i: error for i, error in failures.items() if i not in withdrawn}
        if self.failures:
            self.courier.on_failed(self)
        else:
            self.finish()

    def forget(self) -> None:
        self.kept = None
        self.source.forget()

    def report(self, failures: Failures) -> None:
        for index, error in failures.items():
            self.source.fail([self.positions[index]], error)

    def finish(self) -> None:
        self.kept = None
        self.courier.on_finished(self)
        self.source.release()

    def abandon(self) -> None:
        self.source.fail(self.positions, Withdrawn())
        self.finish()


class _Courier(Relay):
    def __init__(self, sink: Sink, context: Context, on_failure: OnFailure) -> None:
        super().__init__(sink)
        self.context = context
        self.on_failure = on_failure
        self.in_flight: dict[_Delivery, None] = {}
        self.all_settled = asyncio.Event()
        self.all_settled.set()
        self._failed: list[_Delivery] = []
        self._any_failed = asyncio.Event()
        self._none_failed = asyncio.Event()
        self._none_failed.set()
        self._last_flush: bool | None = None

    async def send(self, chunk: Chunk) -> None:
        delivery = _Delivery(self, chunk)
        self.in_flight[delivery] = None
        self.all_settled.clear()
        self._last_flush = None
        await self.sink.send(chunk.under(delivery))
        # Replays go before anything new, which also bounds how many there can be.
        await self._none_failed.wait()

    async def flush(self, final: bool) -> None:
        self._last_flush = final
        await self.sink.flush(final)

    def on_failed(self, delivery: _Delivery) -> None:
        self._failed.append(delivery)
        self._none_failed.clear()
        self._any_failed.set()

    def on_finished(self, delivery: _Delivery) -> None:
        del self.in_flight[delivery]
        if not self.in_flight:
            self.all_settled.set()

    async def handle_failures(self) -> None:
        while await self._any_failed.wait():
            self._any_failed.clear()
            failed, self._failed = self._failed, []
            if self.on_failure == "replay":
                await self._replay(failed)
            else:
                for delivery in failed:
                    self._give_up(delivery)
            if not self._failed:
                self._none_failed.set()

    async def _replay(self, failed: list[_Delivery]) -> None:
        oldest = max(failed, key=lambda delivery: delivery.attempts)
        self._explain(oldest)
        await self.context.clock.sleep(min(0.001 * 2 ** min(oldest.attempts, 20), _LONGEST_PAUSE))
        for delivery in failed:
            if delivery.kept is None:
                raise FatalError(f"cannot send a message again: {describe(_first(delivery.failures))}")
            delivery.attempts += 1
            delivery.replayed = True
            await self.sink.send(delivery.kept.part(sorted(delivery.failures)))
        if self._last_flush is not None:
            await self.sink.flush(self._last_flush)

    def _explain(self, delivery: _Delivery) -> None:
        reason = describe(_first(delivery.failures))
        if delivery.attempts == 1:
            self.context.log.warn(f"a message was rejected and will be sent again: {reason}")
        elif delivery.attempts == 5 or delivery.attempts % 60 == 0:
            self.context.log.error(
                f"a message has been rejected {delivery.attempts} times and holds up those behind it: {reason}. "
                "Route it elsewhere with a fallback output, or set auto_replay_nacks: false to discard it"
            )

    def _give_up(self, delivery: _Delivery) -> None:
        for error in delivery.failures.values():
            if isinstance(error, FatalError) and not isinstance(error, Undeliverable):
                raise error
        if self.on_failure == "report":
            delivery.report(delivery.failures)
        else:
            self.context.tally.discarded += len(delivery.failures)
            self.context.log.error(
                f"discarding {len(delivery.failures)} undelivered message(s), as auto_replay_nacks is false: "
                + describe(_first(delivery.failures))
            )
        delivery.finish()


def _first(failures: Failures) -> Exception:
    return next(iter(failures.values()))
