"""Processors that are made of other processors."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from streamproc.core.chunk import Chunk
from streamproc.core.context import Context
from streamproc.core.fields import Problem, walk
from streamproc.core.processor import Processor, Step


class NestingProcessor(Processor):
    """A processor that calls its children and waits for their result, so none of them may hold messages back."""

    def problems(self) -> Iterable[Problem]:
        for part in walk(self):
            if isinstance(part, Processor) and part.holds_messages:
                yield Problem(
                    f"{part.name} holds messages back, so it cannot stand inside {self.name}",
                    hint="move it to the top of a list of processors; a switch output can give it a share of them",
                )


@asynccontextmanager
async def open_steps(processors: Sequence[Processor], context: Context) -> AsyncIterator[list[Step]]:
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(each.open(context.within(each))) for each in processors]


@asynccontextmanager
async def open_chain(processors: Sequence[Processor], context: Context) -> AsyncIterator[Step]:
    """One step that leads through all of `processors`. Its result may be empty, and is still owed `done()`."""
    async with open_steps(processors, context) as steps:

        async def chain(chunk: Chunk) -> Chunk:
            for step in steps:
                if not chunk:
                    break
                chunk = await step(chunk)
            return chunk

        yield chain
