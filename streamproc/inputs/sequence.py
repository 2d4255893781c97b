from typing import Annotated, Any, ClassVar

from streamproc.core.input import run_input
from streamproc.core.sink import Relay, Sink
from streamproc.plugin import Context, Input, Within


class Sequence(Input, name="sequence"):
    """Read inputs one after another, each to its end. One is acknowledged and closed before the next opens."""

    lacks: ClassVar[dict[str, Any]] = {
        "sharded_join": {"type": "none", "id_path": "", "iterations": 1, "merge_strategy": "array"}
    }

    inputs: Annotated[list[Input], Within(1)]
    """The inputs, in order."""

    async def run(self, context: Context, sink: Sink) -> None:
        *earlier, last = self.inputs
        for input in earlier:
            await run_input(input, context, _MoreFollows(sink, context))
            if context.stop.requested:
                return
        await run_input(last, context, sink)


class _MoreFollows(Relay):
    def __init__(self, sink: Sink, context: Context) -> None:
        super().__init__(sink)
        self._stop = context.stop

    async def flush(self, final: bool) -> None:
        await self.sink.flush(final and self._stop.requested)
