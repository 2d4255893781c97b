from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import ClassVar

from streamproc.core.output import attach_output
from streamproc.core.processor import rejecting_errors
from streamproc.core.sink import Sink
from streamproc.plugin import Context, Output


class RejectErrored(Output, name="reject_errored"):
    """Reject messages that a processor failed on, and write the others to another output.

    Inside a `fallback`, the rejected ones go to the next output.
    """

    inline: ClassVar[str] = "output"
    handles_errors: ClassVar[bool] = True

    output: Output

    @asynccontextmanager
    async def attach(self, context: Context) -> AsyncIterator[Sink]:
        async with attach_output(self.output, context) as sink:
            yield rejecting_errors(sink)
