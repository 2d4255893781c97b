from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamproc.clients.http.replies import leave_as_replies
from streamproc.plugin import Chunk, Context, Output, Writer


class SyncResponse(Output, name="sync_response"):
    """Send each message back to its sender, as the response of an `http_server` input.

    A message from an input that cannot answer is dropped.
    """

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Writer]:
        async def write(chunk: Chunk) -> None:
            if any(message.replies is None for message in chunk.messages):
                context.log.warn_once("sync_response drops messages whose input has nobody to answer")
            for batch in chunk.batches():
                leave_as_replies(batch)

        yield Writer(write)
