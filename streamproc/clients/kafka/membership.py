"""Which partitions are ours, and committing what has been delivered of them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from aiokafka import errors

from streamproc.clients.kafka.cluster import Cluster, Trouble, check
from streamproc.clients.kafka.fetcher import Fetcher, Partition
from streamproc.clients.kafka.group import MUST_REJOIN, Group
from streamproc.clients.kafka.reading import Reading, ReadsKafka
from streamproc.clients.kafka.topics import NEWEST, OLDEST, Place
from streamproc.core.backoff import growing_delays
from streamproc.core.tasks import in_background
from streamproc.plugin import Context, FatalError

T = TypeVar("T")

_HANDOVER_TIME = 5.0
"""How long a rebalance waits for messages that are on their way. Those that take longer may be read twice."""


class Membership:
    def __init__(
        self, settings: ReadsKafka, reading: Reading, cluster: Cluster, fetcher: Fetcher, context: Context
    ) -> None:
        self._reading = reading
        self._cluster = cluster
        self._fetcher = fetcher
        self._context = context
        self._group = Group(settings.consumer_group, reading, cluster) if settings.consumer_group else None
        self._joins = None if reading.selection.places else self._group
        self._stop_at_end = settings.stop_at_end
        self._ends: dict[Place, int] | None = None
        self._layout: dict[str, int] = {}
        """The number of partitions of each topic."""
        self._committing = asyncio.Lock()
        self._may_commit = False
        """False during a join. A broker checks a commit's generation, but not whose partitions it names."""
        self._stale = asyncio.Event()
        self.is_settled = False
        """Whether the partitions are known. Nothing is read in the meantime."""
        self.missing: list[str] = []
        self.trouble = ""
        self.heard_at = 0.0

    async def run(self) -> None:
        await self._insist(self._begin)
        async with in_background(self._watch_layout()), in_background(self._commit_regularly()):
            while True:
                await self._insist(self._take_share)
                self.is_settled = True
                self._fetcher.news.set()
                async with in_background(self._keep_alive()):
                    await self._stale.wait()
                    self.is_settled = False
                    self._fetcher.news.set()
                    await self._hand_over()

    async def close(self, patience: float) -> None:
        """Commit, and leave the group so that the other members need not wait for our session to expire."""
        if self._group is None:
            return
        clock, reason = self._context.clock, "no answer in time" if self._may_commit else "the group is rebalancing"
        with suppress(TimeoutError):
            async with clock.timeout(patience):
                for delay in growing_delays(0.05, 1.0):
                    try:
                        await self._commit()
                        break
                    except Trouble as trouble:
                        reason = str(trouble)
                        if trouble.kind in MUST_REJOIN:
                            break
                    await clock.sleep(delay)
        if any(it.committed is not None or it.progress.safe != it.start for it in self._uncommitted()):
            self._context.log.error(f"the last offsets were not committed, so some messages will come again: {reason}")
        with suppress(TimeoutError, Trouble, FatalError):
            async with clock.timeout(min(patience, 1.0)):
                await self._group.leave()

    async def _insist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Like `Context.connect`, but silent: the consumer reports `trouble` if it lasts."""
        delays = growing_delays(0.05, 2.0)
        while True:
            try:
                result = await attempt()
            except Trouble as trouble:
                self.trouble = "" if trouble.kind in MUST_REJOIN else str(trouble)
            else:
                self.trouble, self.heard_at = "", self._context.clock.elapsed()
                return result
            await self._context.clock.sleep(next(delays))

    async def _begin(self) -> None:
        await self._survey()
        if self.missing and not self._layout:
            raise Trouble(f"the topic {self.missing[0]} does not exist")
        if self._stop_at_end:
            self._ends = await self._fetcher.look_up(self._all_places(), NEWEST)

    async def _survey(self) -> None:
        selection = self._reading.selection
        topics = await self._cluster.topics(selection.named, create=not self._reading.franz)
        if selection.patterns:
            topics = {name: topic for name, topic in topics.items() if selection.matches(name) and not topic.internal}
        for name, topic in topics.items():
            if topic.error not in (errors.UnknownTopicOrPartitionError.errno, errors.LeaderNotAvailableError.errno):
                check(topic.error, f"read the topic {name}")
        layout = {name: len(topic.leaders) for name, topic in topics.items() if topic.leaders}
        for place in selection.places:
            if place.partition >= layout.get(place.topic, place.partition + 1):
                raise FatalError(f"there is no partition {place}: the topic has {layout[place.topic]}, counted from 0")
        self.missing = sorted(topics.keys() - layout.keys())
        if layout != self._layout:
            self._layout = layout
            self._stale.set()

    def _all_places(self) -> list[Place]:
        if chosen := self._reading.selection.places:
            return [place for place in chosen if place.topic in self._layout]
        return [Place(topic, number) for topic, count in self._layout.items() for number in range(count)]

    async def _watch_layout(self) -> None:
        clock, max_age = self._context.clock, self._reading.metadata_max_age
        surveyed = clock.elapsed()
        while True:
            await clock.sleep(min(max_age, 0.5))
            if self.missing or clock.elapsed() - surveyed >= max_age:
                await self._insist(self._survey)
                surveyed = clock.elapsed()
            elif self.is_settled and not self._fetcher.partitions:
                # With nothing to fetch, only this tells an empty share from a dead cluster.
                await self._insist(partial(self._cluster.topics, []))

    async def _take_share(self) -> None:
        self._stale.clear()
        async with self._committing:
            self._may_commit = not self._joins
        places = await self._joins.join(sorted(self._layout)) if self._joins else self._all_places()
        async with in_background(self._keep_alive()):
            self._fetcher.assign(await self._insist(partial(self._resume, places)))
            self._may_commit = True
            if self._reading.reset_to == NEWEST:
                # Until this is stored, a restart would begin at a later end and skip what came in between.
                await self._commit()

    async def _resume(self, places: Sequence[Place]) -> list[Partition]:
        stored = await self._group.stored(places) if self._group and places else {}
        kept = {}
        for place in places:
            # If nobody else has committed it, going on where we are spares us reading again what is on its way.
            had = self._fetcher.partitions.get(place)
            if had and stored.get(place) in (had.committed, had.progress.safe):
                kept[place] = had
        starts = {place: self._start(place, stored) for place in places if place not in kept}
        for end in (OLDEST, NEWEST):
            starts |= await self._fetcher.look_up([place for place, start in starts.items() if start == end], end)
        fresh = [
            Partition(place, start, None if self._ends is None else self._ends.get(place, 0), stored.get(place))
            for place, start in starts.items()
        ]
        return [*kept.values(), *fresh]

    def _start(self, place: Place, stored: dict[Place, int]) -> int:
        for start in stored.get(place), self._reading.selection.places.get(place), self._reading.reset_to:
            if start is not None:
                return start
        raise FatalError(f"no offset is stored for {place}, and auto_offset_reset is none")

    async def _keep_alive(self) -> None:
        """Heartbeats do not depend on the pipeline, so a stalled output costs no member its place."""
        while self._joins:
            await self._context.clock.sleep(self._reading.heartbeat_interval)
            await self._attempt(self._joins.heartbeat)

    async def _hand_over(self) -> None:
        clock = self._context.clock
        with suppress(TimeoutError):
            async with clock.timeout(min(_HANDOVER_TIME, self._reading.rebalance_timeout / 2)):
                while self._joins and any(it.progress.unsettled for it in self._fetcher.partitions.values()):
                    await clock.sleep(0.01)
        await self._attempt(self._commit)

    async def _commit_regularly(self) -> None:
        while self._group:
            await self._context.clock.sleep(max(self._reading.commit_period, 0.01))
            if self.is_settled and (trouble := await self._attempt(self._commit)):
                self._context.log.warn(f"offsets are not committed yet: {trouble}")

    async def _attempt(self, request: Callable[[], Awaitable[None]]) -> Trouble | None:
        try:
            await request()
        except Trouble as trouble:
            if not self._joins or trouble.kind not in MUST_REJOIN:
                return trouble
            self._stale.set()
        return None

    def _uncommitted(self) -> list[Partition]:
        return [it for it in self._fetcher.partitions.values() if it.progress.safe != it.committed]

    async def _commit(self) -> None:
        async with self._committing:
            offsets = {partition: partition.progress.safe for partition in self._uncommitted()}
            if self._group and offsets and self._may_commit:
                await self._group.store({partition.place: offset for partition, offset in offsets.items()})
                for partition, offset in offsets.items():
                    partition.committed = offset
