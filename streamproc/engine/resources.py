"""Opening what components share by label."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from streamproc.config.model import Config
from streamproc.core.cache import Cache
from streamproc.core.context import Context
from streamproc.core.rate_limit import RateLimit


@asynccontextmanager
async def open_resources(config: Config, context: Context) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        shared: list[Cache | RateLimit] = [*config.cache_resources, *config.rate_limit_resources]
        for resource in shared:
            opened = await stack.enter_async_context(resource.open(context.within(resource)))
            context.resources[resource.kind, resource.label] = opened
        yield
