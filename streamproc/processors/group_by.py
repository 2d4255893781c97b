from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import field
from typing import ClassVar

from streamproc.plugin import (
    Batch,
    Chunk,
    Context,
    Mapping,
    MappingError,
    NestingProcessor,
    Processor,
    Settings,
    Step,
    open_chain,
)


class Group(Settings):
    check: Mapping
    """Whether a message belongs here. If it fails, that is logged and counts as false."""

    processors: list[Processor] = field(default_factory=list)
    """Processors for the group, once it is a batch of its own."""


class GroupBy(NestingProcessor, name="group_by", stateless=True):
    """Cut each batch into groups. A message joins the first whose check it passes.

    The groups leave in the order in which they are written, followed by a batch of the messages that joined none.
    """

    inline: ClassVar[str] = "groups"

    groups: list[Group]

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Step]:
        checks = [group.check.bind(context) for group in self.groups]

        def group_of(batch: Batch, index: int) -> int:
            for number, check in enumerate(checks):
                try:
                    if check.check(batch[index], batch, index):
                        return number
                except MappingError as error:
                    context.log.error(f"the check of group {number} failed, and counts as false: {error}")
            return len(checks)

        async def step(chunk: Chunk) -> Chunk:
            results: list[Chunk] = []
            for span, batch in zip(chunk.spans(), chunk.batches(), strict=True):
                members: dict[int, list[int]] = {}
                for index, position in enumerate(span):
                    members.setdefault(group_of(batch, index), []).append(position)
                for number in sorted(members):
                    chunk.ack.hold()
                    results.append(await chains[number](chunk.with_groups([members[number]])))
            chunk.done()
            return Chunk.joined(results, [len(span) for result in results for span in result.spans()])

        async with AsyncExitStack() as stack:
            lists = [*(group.processors for group in self.groups), []]
            chains = [await stack.enter_async_context(open_chain(processors, context)) for processors in lists]
            yield step
