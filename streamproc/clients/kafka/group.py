"""A consumer group: being a member of it, and the offsets that it stores."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aiokafka import errors
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocol
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest

from streamproc.clients.kafka.cluster import Cluster, Topic, Trouble, by_place, by_topic, check
from streamproc.clients.kafka.reading import Reading
from streamproc.clients.kafka.topics import Place

_ASSIGNORS = {
    "range": RangePartitionAssignor,
    "round_robin": RoundRobinPartitionAssignor,
    "sticky": StickyPartitionAssignor,
    "cooperative_sticky": StickyPartitionAssignor,
}
_MOVED = errors.GroupCoordinatorNotAvailableError, errors.NotCoordinatorForGroupError
MUST_REJOIN = errors.RebalanceInProgressError, errors.IllegalGenerationError, errors.UnknownMemberIdError


class Group:
    """Each method makes one attempt. Offsets can be stored without joining, while the group has no members."""

    def __init__(self, name: str, reading: Reading, cluster: Cluster) -> None:
        self.name = name
        self._reading = reading
        self._cluster = cluster
        self._coordinator: int | None = None
        self._member = ""
        self._generation = -1
        # The sticky assignor keeps its memory in its class, so each member needs a class of its own.
        self._assignors: dict[str, Any] = {
            base.name: type(base.__name__, (base,), {}) for base in map(_ASSIGNORS.__getitem__, reading.balancers)
        }

    async def join(self, topics: Sequence[str]) -> list[Place]:
        """Take part in a rebalance, and return this member's share."""
        action, patience = f"join the group {self.name}", self._reading.rebalance_timeout
        timeouts = int(self._reading.session_timeout * 1000), int(patience * 1000)
        offers = [(name, _encoded(assignor.metadata(topics))) for name, assignor in self._assignors.items()]
        while True:
            request = JoinGroupRequest(self.name, *timeouts, self._member, None, ConsumerProtocol.PROTOCOL_TYPE, offers)
            joined = await self._ask(request, "join", patience)
            if joined.error_code != errors.MemberIdRequired.errno:
                break
            self._member = joined.member_id
        self._check(joined.error_code, action)
        self._member, self._generation = joined.member_id, joined.generation_id
        assignor = self._assignors[joined.group_protocol]
        shares = await self._share_out(assignor, joined.members) if joined.leader_id == self._member else []
        request = SyncGroupRequest(self.name, self._generation, self._member, None, shares)
        synced = await self._ask(request, "join", patience)
        self._check(synced.error_code, action)
        if not synced.member_assignment:
            return []
        share = ConsumerProtocol.ASSIGNMENT.decode(synced.member_assignment)
        assignor.on_assignment(share)
        if issubclass(assignor, StickyPartitionAssignor):
            assignor.on_generation_assignment(self._generation)
        return [Place(*place) for place in share.partitions()]

    async def heartbeat(self) -> None:
        response = await self._ask(HeartbeatRequest(self.name, self._generation, self._member))
        self._check(response.error_code, f"stay in the group {self.name}")

    async def leave(self) -> None:
        if self._member:
            await self._ask(LeaveGroupRequest(self.name, self._member))

    async def stored(self, places: Iterable[Place]) -> dict[Place, int]:
        action = f"read the offsets of the group {self.name}"
        response = await self._ask(OffsetFetchRequest(self.name, by_topic((at, at.partition) for at in places)))
        # A coordinator that is still loading lists no offsets, which must not be taken for a new group.
        self._check(getattr(response, "error_code", 0), action)
        offsets = {}
        for place, (offset, _, code) in by_place(response):
            self._check(code, action)
            if offset >= 0:
                offsets[place] = offset
        return offsets

    async def store(self, offsets: Mapping[Place, int]) -> None:
        entries = by_topic((place, (place.partition, offset, "")) for place, offset in offsets.items())
        response = await self._ask(OffsetCommitRequest(self.name, self._generation, self._member, -1, entries))
        for place, (code,) in by_place(response):
            # A deleted topic has no offsets to keep, and must not hold up the others.
            if code != errors.UnknownTopicOrPartitionError.errno:
                self._check(code, f"commit {place} for the group {self.name}")

    async def _share_out(self, assignor: Any, members: Iterable[Sequence[Any]]) -> list[tuple[str, bytes]]:
        wishes = {member[0]: ConsumerProtocol.METADATA.decode(member[-1]) for member in members}
        topics = await self._cluster.topics(sorted({topic for wish in wishes.values() for topic in wish.subscription}))
        return [(member, _encoded(share)) for member, share in assignor.assign(_Layout(topics), wishes).items()]

    async def _ask(self, request: Any, lane: str = "", wait: float = 0.0) -> Any:
        if (node := self._coordinator) is None:
            found = await self._cluster.ask_any(FindCoordinatorRequest(self.name, 0))
            self._check(found.error_code, f"find the group {self.name}")
            node = self._coordinator = found.coordinator_id
            self._cluster.learn(node, found.host, found.port)
        try:
            return await self._cluster.ask(node, request, lane, wait)
        except Trouble:
            self._coordinator = None
            raise

    def _check(self, code: int, action: str) -> None:
        if (kind := errors.for_code(code)) in _MOVED:
            self._coordinator = None
        elif kind is errors.UnknownMemberIdError:
            # The generation stays: without one, a commit would pass for that of a client outside the group.
            self._member = ""
        check(code, action)


def _encoded(value: Any) -> bytes:
    return value if isinstance(value, bytes) else bytes(value.encode())


class _Layout:
    """What an assignor asks about a cluster."""

    def __init__(self, topics: Mapping[str, Topic]) -> None:
        self._counts = {name: len(topic.leaders) for name, topic in topics.items() if topic.leaders}

    def topics(self) -> set[str]:
        return set(self._counts)

    def partitions_for_topic(self, topic: str) -> set[int] | None:
        return set(range(self._counts[topic])) if topic in self._counts else None
