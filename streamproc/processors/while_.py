from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamproc.core.detour import Detour
from streamproc.core.nesting import batch_by_batch
from streamproc.plugin import (
    Chunk,
    Context,
    Count,
    Mapping,
    MappingError,
    NestingProcessor,
    Processor,
    Step,
    open_chain,
)

_LOOPS_PER_TURN = 100
"""After so many, other tasks get a turn, so that an endless loop cannot keep the process from stopping."""


class While(NestingProcessor, name="while", stateless=True):
    """Apply processors to a batch again and again, for as long as its first message passes a check.

    If they split the batch, the first message of the first part decides for all parts.
    """

    at_least_once: bool = False
    """Apply them once before the first check."""

    max_loops: Count = 0
    """Stop after this many loops; 0 is never."""

    check: Mapping
    """Whether to loop again. If it fails, that is logged and counts as false."""

    processors: list[Processor]
    """What one loop does."""

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Step]:
        check = self.check.bind(context)

        def passes(piece: Chunk) -> bool:
            try:
                return bool(piece) and check.check(*next(piece.in_batches()))
            except MappingError as error:
                context.log.error(f"the check of while failed, and counts as false: {error}")
                return False

        async def loop(batch: Chunk) -> Chunk:
            detour = Detour(batch)
            piece, loops = detour.start, 0
            again = self.at_least_once or passes(piece)
            while again and not 0 < self.max_loops <= loops:
                piece = await detour.through(chain, piece)
                again, loops = passes(piece), loops + 1
                if loops % _LOOPS_PER_TURN == 0:
                    await context.clock.sleep(0)
            return detour.finish([piece])

        async with open_chain(self.processors, context) as chain:
            yield batch_by_batch(loop)
