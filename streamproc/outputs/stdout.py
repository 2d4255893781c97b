from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamproc.clients.files.codecs import LINES, Codec
from streamproc.clients.files.descriptors import write_all
from streamproc.core.errors import OutputClosed
from streamproc.plugin import Chunk, Context, FatalError, Output, Writer


class Stdout(Output, name="stdout"):
    """Write to standard output. If its reader goes away, as `head` does, the run ends quietly."""

    codec: Codec = LINES
    """What follows each message: `lines`, `append` or `all-bytes` (nothing), or `delim:` and a delimiter."""

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Writer]:
        async def write(chunk: Chunk) -> None:
            try:
                await write_all(1, self.codec.encode(chunk))
            except BrokenPipeError:
                raise OutputClosed from None
            except OSError as error:
                raise FatalError(f"cannot write to stdout: {error.strerror}") from None

        yield Writer(write)
