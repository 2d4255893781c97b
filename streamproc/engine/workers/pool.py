"""Starting workers, giving them requests, and replacing those that die."""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count

from streamproc.core.errors import FatalError, describe
from streamproc.core.log import Log
from streamproc.core.tasks import in_background
from streamproc.engine.workers.protocol import HEADER, Reply, Request, Setup, framed

MOST_DEATHS = 3
"""So many workers may die on one request, or in a row as they start, before the run ends."""

DEPTH = 2
"""A worker has its next request at hand when it finishes one."""

_START = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from streamproc.engine.workers.worker import main; main(*map(int, sys.argv[1:3]))"
)
_BUFFER_BYTES = 4 * 2**20
_EXIT_SECONDS = 1.0


@dataclass(order=True)
class _Job:
    number: int
    frame: bytes = field(compare=False)
    place: str = field(compare=False)
    reply: asyncio.Future[Reply] = field(compare=False)
    deaths: int = field(default=0, compare=False)


class Pool:
    def __init__(self, setup: Setup, size: int, log: Log) -> None:
        self.size = size
        self._setup = setup
        self._log = log
        self._numbers = count()
        # The oldest comes first, so what a dead worker had is done again before anything new.
        self._jobs: asyncio.PriorityQueue[_Job] = asyncio.PriorityQueue()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for _ in range(self.size):
                await stack.enter_async_context(in_background(self._keep_one()))
            yield

    async def ask(self, request: Request, place: str) -> Reply:
        """`place` names the processors, for when they turn out to kill workers."""
        job = _Job(next(self._numbers), framed(request), place, asyncio.get_running_loop().create_future())
        self._jobs.put_nowait(job)
        return await job.reply

    async def _keep_one(self) -> None:
        false_starts = 0
        while True:
            async with _started() as worker:
                with suppress(asyncio.IncompleteReadError, ConnectionError):
                    false_starts += 1
                    await worker.prepare(self._setup)
                    false_starts = 0
                    self._log.debug("a worker is ready", pid=worker.process.pid)
                    await worker.serve(self._jobs)
                cause = await worker.cause_of_death()
            if false_starts >= MOST_DEATHS:
                raise FatalError(f"workers cannot start: the last {cause}; set pipeline.threads to 1 to do without")
            self._log.warn(f"a worker {cause}; another takes over its messages", pid=worker.process.pid)
            self._take_back(worker.in_hand, cause)

    def _take_back(self, jobs: deque[_Job], cause: str) -> None:
        if jobs:
            jobs[0].deaths += 1
        for job in jobs:
            if job.deaths < MOST_DEATHS:
                self._jobs.put_nowait(job)
            elif not job.reply.done():
                failure = (
                    f"{MOST_DEATHS} workers died on the same messages in {job.place}: the last {cause}. They were not "
                    "acknowledged; look for one that takes too much memory or crashes a library, and filter it out"
                )
                job.reply.set_result(Reply(failure=failure))


@dataclass
class _Worker:
    process: asyncio.subprocess.Process
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    in_hand: deque[_Job] = field(default_factory=deque)

    async def prepare(self, setup: Setup) -> None:
        self.writer.write(framed(setup))
        if failure := (await self._receive()).failure:
            raise FatalError(f"a worker cannot load its processors; set pipeline.threads to 1 to do without: {failure}")

    async def serve(self, jobs: asyncio.Queue[_Job]) -> None:
        """Until the worker dies."""
        room = asyncio.Semaphore(DEPTH)

        async def feed() -> None:
            while await room.acquire():
                self.in_hand.append(job := await jobs.get())
                self.writer.write(job.frame)
                # An idle worker gets the next one first.
                await asyncio.sleep(0)

        async with in_background(feed()):
            while True:
                reply = await self._receive()
                if not (waiter := self.in_hand.popleft().reply).done():
                    waiter.set_result(reply)
                room.release()

    async def cause_of_death(self) -> str:
        try:
            status = await asyncio.wait_for(self.process.wait(), _EXIT_SECONDS)
        except TimeoutError:
            return "closed its connection"
        if status >= 0:
            return f"exited with status {status}"
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"

    async def _receive(self) -> Reply:
        [length] = HEADER.unpack(await self.reader.readexactly(HEADER.size))
        reply: Reply = pickle.loads(await self.reader.readexactly(length))
        return reply


@asynccontextmanager
async def _started() -> AsyncIterator[_Worker]:
    """A fresh interpreter: a fork would inherit the connections of inputs and outputs, and the locks of threads."""
    async with AsyncExitStack() as stack:
        try:
            ours, theirs = map(stack.enter_context, socket.socketpair())
            arguments = ["-c", _START, str(theirs.fileno()), str(os.getpid()), *sys.path]
            # In a session of its own, it gets nothing from the terminal even while it starts. Stdout is for data.
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                *arguments,
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        except OSError as error:
            raise FatalError(f"cannot start a worker: {describe(error)}; lower pipeline.threads") from None
        stack.push_async_callback(_end, process)
        theirs.close()
        reader, writer = await asyncio.open_connection(sock=ours, limit=_BUFFER_BYTES)
        stack.callback(writer.transport.abort)
        yield _Worker(process, reader, writer)


async def _end(process: asyncio.subprocess.Process) -> None:
    """A worker holds nothing that is worth waiting for."""
    if process.returncode is None:
        # Not `process.kill`, which may reap the process behind the back of asyncio's watcher.
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
    await process.wait()
