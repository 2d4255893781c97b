from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import compress
from operator import not_
from typing import Annotated

from streamproc.core.errors import Rejected
from streamproc.core.output import attach_output
from streamproc.core.sink import Router, Sink
from streamproc.engine.retrying import Retrier
from streamproc.plugin import Chunk, Context, Mapping, MappingError, Output, Settings, Value, Within


class Case(Settings):
    check: Mapping | None = None
    """Whether a message goes to this output; by default all do. If it fails, that is logged and counts as false."""

    output: Output
    """The output."""

    continue_: bool = False
    """Try the following cases too, for a message that passed this one."""


class Switch(Output, name="switch"):
    """Write each message to the output of the first case that it passes."""

    cases: Annotated[list[Case], Within(1)]
    """The cases, in order."""

    strict_mode: bool = False
    """Reject a message that passes no case, instead of dropping it."""

    retry_until_success: bool = False
    """Keep trying an output that fails or rejects, even for an input that would not retry."""

    @asynccontextmanager
    async def attach(self, context: Context) -> AsyncIterator[Sink]:
        async with AsyncExitStack() as stack:
            sinks = [await stack.enter_async_context(attach_output(case.output, context)) for case in self.cases]
            if self.retry_until_success:
                sinks = [await stack.enter_async_context(Retrier(sink, context).following()) for sink in sinks]
            yield _Cases(sinks, self, context)


class _Cases(Router):
    def __init__(self, sinks: Sequence[Sink], switch: Switch, context: Context) -> None:
        super().__init__(sinks)
        self._strict = switch.strict_mode
        self._cases = [(case.check.bind(context) if case.check else None, case.continue_) for case in switch.cases]
        self._log = context.log

    def route(self, chunk: Chunk) -> list[list[int]]:
        routes = (chunk.bodies and self._route_bodies(chunk.bodies)) or self._route_messages(chunk)
        if self._strict and (unrouted := set(range(len(chunk))).difference(*routes)):
            chunk.fail(Rejected("the message passed no case of the switch output"), sorted(unrouted))
        return routes

    def _route_bodies(self, bodies: Sequence[Value]) -> list[list[int]] | None:
        """Case by case, unless a check needs more than a body, or fails on one."""
        routes = []
        remaining = list(range(len(bodies)))
        for check, continues in self._cases:
            verdicts = check.check_all([bodies[index] for index in remaining]) if check else [True] * len(remaining)
            if verdicts is None:
                return None
            routes.append(list(compress(remaining, verdicts)))
            if not continues:
                remaining = list(compress(remaining, map(not_, verdicts)))
        return routes

    def _route_messages(self, chunk: Chunk) -> list[list[int]]:
        routes: list[list[int]] = [[] for _ in self._cases]
        for index, arguments in enumerate(chunk.in_batches()):
            for number, (check, continues) in enumerate(self._cases):
                try:
                    if check is not None and not check.check(*arguments):
                        continue
                except MappingError as error:
                    self._log.error(f"the check of case {number} failed, and counts as false: {error}")
                    continue
                routes[number].append(index)
                if not continues:
                    break
        return routes
