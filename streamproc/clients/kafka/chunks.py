"""Chunks of records that a mapping can work through without a `Message` being built for each."""

from collections.abc import Sequence
from typing import Any

from streamproc.core.message import NO_META
from streamproc.core.values import Meta
from streamproc.plugin import Ack, Chunk, Message


def chunk_of(values: Sequence[bytes | None], metas: Sequence[Meta], ack: Ack) -> Chunk:
    if None in values:
        # As a body, None would be JSON's null and not a tombstone.
        return Chunk(list(map(Message, values, metas)), ack)
    return RecordChunk(Chunk.of_bodies(values, NO_META, ack), metas)


class RecordChunk(Chunk):
    """`Chunk.of_bodies`, with metadata for each body."""

    __slots__ = ("metas",)

    def __init__(self, bodies: Chunk, metas: Sequence[Meta]) -> None:
        super().__init__(bodies._items, bodies.ack, bodies.sizes, bodies.origins)
        self._shared_meta = NO_META
        self.metas = metas

    @property
    def messages(self) -> Sequence[Message]:
        if self.bodies is not None:
            self._items = list(map(Message.of, self._items, self.metas))
            self._shared_meta = None
        return self._items

    def under(self, ack: Ack, origins: Sequence[int] | None = None) -> Chunk:
        copy = super().under(ack, origins)
        return copy if copy.bodies is None else RecordChunk(copy, self.metas)

    def _derive(self, items: Sequence[Any], sources: Sequence[int] | None, meta: Meta | None) -> Chunk:
        derived, metas = super()._derive(items, sources, meta), self.metas
        if derived.bodies is None:
            return derived
        return RecordChunk(derived, metas if sources is None else [metas[source] for source in sources])
