from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import field

from streamproc.clients.descriptors import read_blocks
from streamproc.plugin import ByteStream, Chunks, Context, ReplayingInput, Scanner
from streamproc.scanners.lines import Lines


class Stdin(ReplayingInput, name="stdin"):
    """Read standard input until it ends."""

    scanner: Scanner = field(default_factory=Lines)
    """How the bytes are cut into messages."""

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Chunks]:
        yield self.scanner.scan(ByteStream(read_blocks(0), "stdin", {}), context)
