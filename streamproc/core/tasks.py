"""Every task has an owner, and its failure is the owner's failure."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A `TaskGroup` that raises the first failure itself, so that a plain `except` catches it."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except BaseExceptionGroup as group:
        first = group.exceptions[0]
        raise first from first.__cause__


@asynccontextmanager
async def in_background(job: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run `job` for as long as the block does."""
    async with task_group() as tasks:
        task = tasks.create_task(job)
        yield
        task.cancel()
