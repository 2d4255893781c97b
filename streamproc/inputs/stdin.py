from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamproc.clients.descriptors import read_blocks
from streamproc.clients.input_codecs import Scanning
from streamproc.core.pace import Pace
from streamproc.plugin import ByteStream, Chunks, Context, FatalError, ReplayingInput


class Stdin(Scanning, ReplayingInput, name="stdin"):
    """Read standard input until it ends."""

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Chunks]:
        if run := context.run:
            run.has_position = True
        yield self.scan(ByteStream(_blocks(Pace(context)), "stdin", {}), context)


async def _blocks(pace: Pace) -> AsyncIterator[bytes]:
    # What is taken from a pipe cannot be put back, so take only what a stop would have time to deliver.
    try:
        async for block in read_blocks(0, lambda: max(pace.size, 64)):
            with pace.timing(len(block)):
                yield block
    except OSError as error:
        raise FatalError(f"cannot read stdin: {error.strerror}") from None
