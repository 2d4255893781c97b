from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from streamproc.plugin import Chunk, Context, Count, Processor, Step


class Split(Processor, name="split", stateless=True):
    """Cut each batch into smaller ones. To cut one message into several, use `unarchive`."""

    size: Count = 1
    """The most messages in a batch; 0 is no limit."""

    byte_size: Count = 0
    """The most bytes of payload in a batch; 0 is no limit. A larger message becomes a batch of its own."""

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Step]:
        async def step(chunk: Chunk) -> Chunk:
            if chunk.sizes is None:
                return chunk
            return chunk.with_groups([piece for span in chunk.spans() for piece in self._pieces(chunk, span)])

        yield step

    def _pieces(self, chunk: Chunk, span: range) -> Iterator[range]:
        messages, start, filled = chunk.messages, span.start, 0
        for index in span:
            weight = len(messages[index].data) if self.byte_size else 0
            if index > start and (index - start == self.size or filled + weight > self.byte_size):
                yield range(start, index)
                start, filled = index, 0
            filled += weight
        yield range(start, span.stop)
