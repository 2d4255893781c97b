from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamproc.clients.descriptors import read_blocks
from streamproc.clients.input_codecs import Scanning
from streamproc.plugin import ByteStream, Chunks, Context, FatalError, ReplayingInput


class Stdin(Scanning, ReplayingInput, name="stdin"):
    """Read standard input until it ends."""

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Chunks]:
        yield self.scan(ByteStream(_blocks(), "stdin", {}), context)


async def _blocks() -> AsyncIterator[bytes]:
    try:
        async for block in read_blocks(0):
            yield block
    except OSError as error:
        raise FatalError(f"cannot read stdin: {error.strerror}") from None
