from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import field

from streamproc.plugin import Batch, Context, Processor, Step, each_batch


class SelectParts(Processor, name="select_parts", stateless=True):
    """Keep some messages of each batch, by index, and drop the others."""

    parts: list[int] = field(default_factory=list)
    """The indexes, in the order wanted: 0 is the first and -1 the last. One that the batch lacks is passed over."""

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Step]:
        yield each_batch(context, self._select)

    def _select(self, batch: Batch) -> list[Batch]:
        return [[batch[index] for index in self.parts if -len(batch) <= index < len(batch)]]
