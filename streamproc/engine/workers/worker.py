"""A worker process. It answers one request after another, and keeps nothing between them."""

import asyncio
import ctypes
import gc
import os
import pickle
import signal
import socket
import sys
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, BinaryIO, cast

from streamproc.config.loader import Loader
from streamproc.config.model import Config
from streamproc.config.portable import from_portable
from streamproc.core.context import Context
from streamproc.core.errors import FatalError
from streamproc.core.nesting import open_chain
from streamproc.core.processor import Processor, Step
from streamproc.core.registry import Registry
from streamproc.engine.crossing import answer
from streamproc.engine.resources import open_resources
from streamproc.engine.workers.journal import Journal
from streamproc.engine.workers.protocol import HEADER, Reply, Request, Setup, framed

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, parent: int) -> None:
    # A service manager signals every process, and the main one needs its workers to deliver what it has read.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        # The end of the socket says the same, but not to a worker that is stuck in a message.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() == parent:
        with socket.socket(fileno=descriptor) as link, suppress(EOFError, ConnectionError):
            link.set_inheritable(False)
            link.setblocking(True)
            asyncio.run(_serve(link))


async def _serve(link: socket.socket) -> None:
    incoming = link.makefile("rb")
    setup: Setup = _receive(incoming)
    journal = Journal(setup)
    async with AsyncExitStack() as stack:
        try:
            steps = await _open(setup, journal.context, stack)
        except FatalError as error:
            link.sendall(framed(Reply(failure=str(error))))
            return
        # The main process has opened them too, and said what there is to say about that.
        journal.take()
        gc.freeze()
        gc.set_threshold(50_000, 20, 20)
        link.sendall(framed(Reply()))
        while True:
            request: Request = _receive(incoming)
            link.sendall(await _reply(steps[request.run], request, journal))


async def _open(setup: Setup, context: Context, stack: AsyncExitStack) -> list[Step]:
    loader, steps = Loader(Registry(setup.plugins)), []
    for text, length in zip(setup.runs, setup.lengths, strict=True):
        processors, its = cast("list[Processor]", from_portable(text, loader)), replace(context, resources={})
        await stack.enter_async_context(open_resources(Config(processor_resources=processors[length:]), its))
        steps.append(await stack.enter_async_context(open_chain(processors[:length], its)))
    return steps


async def _reply(step: Step, request: Request, journal: Journal) -> bytes:
    try:
        blob = await answer(step, request.blob, as_payloads=request.as_payloads)
        return framed(replace(journal.take(), answer=blob))
    except FatalError as error:
        return framed(replace(journal.take(), failure=str(error)))
    except RecursionError:
        journal.take()
        return framed(Reply())


def _receive(incoming: BinaryIO) -> Any:
    def exactly(count: int) -> bytes:
        if len(data := incoming.read(count)) < count:
            raise EOFError
        return data

    return pickle.loads(exactly(*HEADER.unpack(exactly(HEADER.size))))
