"""Opening what components share by label."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from streamproc.config.model import Config
from streamproc.core.context import Context


@asynccontextmanager
async def open_resources(config: Config, context: Context) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for resource in config.rate_limit_resources:
            opened = await stack.enter_async_context(resource.open(context.within(resource)))
            context.resources[resource.kind, resource.label] = opened
        yield
