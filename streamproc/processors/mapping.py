from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import ClassVar

from streamproc.plugin import Chunk, Context, Mapping, Processor, Step, Value, each_in_batch


class MappingProcessor(Processor, name="mapping", stateless=True):
    """Replace each message with the result of a Bloblang mapping, in which `root` starts empty."""

    inline: ClassVar[str] = "mapping"
    mutates: ClassVar[bool] = False

    mapping: Mapping

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Step]:
        bound = self.mapping.bind(context)
        by_message = each_in_batch(context, bound.mutate if self.mutates else bound.map)
        map_bodies = bound.mutate_bodies if self.mutates else bound.map_bodies

        async def step(chunk: Chunk) -> Chunk:
            bodies = chunk.bodies
            if bodies is None or map_bodies is None:
                return await by_message(chunk)
            results: list[Value] = []
            sources: list[int] = []
            errors: dict[int, Exception] = {}
            start = 0
            while failure := map_bodies(bodies, start, results, sources):
                index, errors[len(results)] = failure
                results.append(bodies[index])
                sources.append(index)
                start = index + 1
            return context.flag_each(chunk.with_bodies(results, sources), errors)

        yield step
