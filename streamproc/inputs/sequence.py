from typing import Annotated, Any, ClassVar

from streamproc.core.merging import merging
from streamproc.core.sink import Sink
from streamproc.plugin import Context, Input, Within


class Sequence(Input, name="sequence"):
    """Read inputs one after another, each to its end."""

    lacks: ClassVar[dict[str, Any]] = {
        "sharded_join": {"type": "none", "id_path": "", "iterations": 1, "merge_strategy": "array"}
    }

    inputs: Annotated[list[Input], Within(1)]
    """The inputs, in order."""

    async def run(self, context: Context, sink: Sink) -> None:
        async with merging(context, sink) as start:
            for input in self.inputs:
                if not context.stop.requested:
                    await start(input).wait()
