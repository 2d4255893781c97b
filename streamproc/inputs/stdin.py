from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamproc.clients.files.descriptors import read_blocks
from streamproc.clients.files.progress import FileProgress
from streamproc.clients.scanning.settings import Scanning
from streamproc.core.pace import Pace
from streamproc.plugin import ByteStream, Chunks, Context, FatalError, ReplayingInput

_LONGEST_HELD = 2**20
_unfinished_line = bytearray()
"""Like the pipe that it came from, it belongs to the process: whatever opens stdin next begins with it."""


class Stdin(Scanning, ReplayingInput, name="stdin"):
    """Read standard input until it ends."""

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Chunks]:
        if run := context.run:
            run.has_position = True
        blocks = _blocks(Pace(context))
        if self.codec is None and self.scanner.name == "lines" and not vars(self.scanner)["custom_delimiter"]:
            blocks = _in_whole_lines(blocks)
        yield FileProgress([0], context).following(self.scan(ByteStream(blocks, "stdin", {}), context), 0)


async def _in_whole_lines(blocks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """So that a reload does not cut a line in two."""
    held = _unfinished_line
    async for block in blocks:
        held += block
        if end := len(held) if len(held) > _LONGEST_HELD else held.rfind(b"\n", -len(block)) + 1:
            whole = bytes(held[:end])
            del held[:end]
            yield whole
    if last := bytes(held):
        held.clear()
        yield last


async def _blocks(pace: Pace) -> AsyncIterator[bytes]:
    # What is taken from a pipe cannot be put back, so take only what a stop would have time to deliver.
    try:
        async for block in read_blocks(0, lambda: max(pace.size, 64)):
            with pace.timing(len(block)):
                yield block
    except OSError as error:
        raise FatalError(f"cannot read stdin: {error.strerror}") from None
