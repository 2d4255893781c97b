"""What a source of messages does about those that come back undelivered."""

from contextlib import AbstractAsyncContextManager
from typing import Literal, TypeAlias

from streamproc.core import patience
from streamproc.core.context import Context
from streamproc.core.errors import FatalError, Undeliverable, Withdrawn
from streamproc.core.follower import Delivery, Follower
from streamproc.core.sink import Sink

OnFailure: TypeAlias = Literal["replay", "discard", "report"]
"""What becomes of a message that was not delivered: sent again, given up on, or reported to its source."""

_LONGEST_PAUSE = 1.0


def courier(sink: Sink, context: Context, on_failure: OnFailure) -> AbstractAsyncContextManager[Sink]:
    """A sink in front of `sink`. Leaving the block flushes, and waits until all that was sent is settled."""
    return Courier(sink, context, on_failure).following()


class Courier(Follower):
    def __init__(self, sink: Sink, context: Context, on_failure: OnFailure) -> None:
        super().__init__(sink, context)
        self._on_failure = on_failure

    def patience(self, senders: patience.Patience) -> patience.Patience:
        return patience.ENDLESS if self._on_failure == "replay" else patience.NONE

    def on_settled(self, delivery: Delivery) -> None:
        delivery.report(index for index, error in delivery.failures.items() if isinstance(error, Withdrawn))
        super().on_settled(delivery)

    async def follow_up(self, deliveries: list[Delivery]) -> None:
        replays = []
        for delivery in deliveries:
            is_replayed = delivery.patience is patience.ENDLESS
            for error in delivery.failures.values():
                if isinstance(error, FatalError) and (is_replayed or not isinstance(error, Undeliverable)):
                    raise error
            if is_replayed:
                replays.append(delivery)
            else:
                self._give_up(delivery)
        if replays:
            await self._replay(replays)

    async def _replay(self, deliveries: list[Delivery]) -> None:
        oldest = max(deliveries, key=lambda delivery: delivery.attempts)
        if oldest.attempts == 1:
            self.context.log.warn(f"a message was not delivered and will be sent again: {oldest.reason}")
        elif oldest.attempts == 5 or oldest.attempts % 60 == 0:
            self.context.log.error(
                f"a message has been rejected {oldest.attempts} times and holds up those behind it: {oldest.reason}. "
                "Route it elsewhere with a fallback output, or set auto_replay_nacks: false to discard it"
            )
        await self.context.clock.sleep(min(0.001 * 2 ** min(oldest.attempts, 20), _LONGEST_PAUSE))
        for delivery in deliveries:
            await self.sink.send(delivery.again())

    def _give_up(self, delivery: Delivery) -> None:
        if self._on_failure == "report":
            delivery.report(delivery.failures)
        else:
            self.context.tally.discarded += len(delivery.failures)
            self.context.log.error(
                f"discarding {len(delivery.failures)} message(s), as auto_replay_nacks is false: {delivery.reason}"
            )
        delivery.finish()
