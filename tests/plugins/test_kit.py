"""The test kit tells a sound component from one with a single flaw."""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from dataclasses import field
from functools import partial

import pytest

from streamproc import Config
from streamproc.plugin import Ack, Chunk, FatalError, Input, Output, Writer
from streamproc.testing import PAYLOADS, check_input, check_output
from tests.support.running import on_virtual_time


class Flawed:
    @asynccontextmanager
    async def lifetime(self):
        if self.flaw == "opens once" and self.openings:
            raise FatalError("already used")
        self.openings.append(asyncio.create_task(asyncio.sleep(1e6)) if self.flaw == "leaks" else None)
        yield
        if self.flaw == "hangs":
            await asyncio.sleep(1e6)


class Source(Flawed, Input):
    flaw: str
    kept: list = field(default_factory=lambda: list(PAYLOADS))
    openings: list = field(default_factory=list)

    @asynccontextmanager
    async def open(self, context):
        async with self.lifetime():
            yield self.chunks()

    async def chunks(self):
        for payload in list(self.kept):
            if self.flaw == "acknowledges on reading":
                self.kept.remove(payload)
            body = payload.upper() if self.flaw == "garbles" else payload
            yield Chunk.of_bodies([body], ack=Ack(partial(self.settle, payload)))
        await asyncio.sleep(1e6)

    def settle(self, payload, failures):
        if (
            self.flaw != "never acknowledges"
            and payload in self.kept
            and (not failures or self.flaw == "ignores failures")
        ):
            self.kept.remove(payload)


class Destination(Flawed, Output):
    flaw: str
    has: list = field(default_factory=list)
    outages: list = field(default_factory=list)
    openings: list = field(default_factory=list)

    @contextmanager
    def outage(self):
        self.outages.append("now")
        yield
        self.outages[-1] = "over"

    @asynccontextmanager
    async def open(self, context):
        buffer = []

        async def write(message):
            if "now" not in self.outages and not (self.outages and self.flaw == "never reconnects"):
                (buffer if self.flaw == "buffers" else self.has).append(message.data)
            elif self.flaw != "swallows errors":
                raise ConnectionError("down")

        async with self.lifetime():
            yield Writer.per_message(write)
        self.has.extend(buffer)


def check_source(flaw):
    on_virtual_time(check_input(Config(input=Source(flaw=flaw)), acknowledges="source"))


def check_destination(flaw):
    output = Destination(flaw=flaw)
    on_virtual_time(check_output(Config(output=output), received=lambda: output.has, outage=output.outage))


@pytest.mark.parametrize("check", [check_source, check_destination])
def test_sound_component_passes(check):
    check("")


@pytest.mark.parametrize(
    ("check", "flaw", "said"),
    [
        (check_source, "acknowledges on reading", "has lost messages"),
        (check_source, "ignores failures", "has lost messages"),
        (check_source, "never acknowledges", "already delivered"),
        (check_source, "garbles", "were not sent"),
        (check_source, "opens once", "opened again.*already used"),
        (check_source, "leaks", "leaves tasks running after it has closed: sleep"),
        (check_source, "hangs", "does not close"),
        (check_destination, "buffers", "its destination does not have"),
        (check_destination, "swallows errors", "while its destination is down"),
        (check_destination, "never reconnects", "keeps failing to write: down"),
        (check_destination, "opens once", "already used"),
        (check_destination, "leaks", "leaves tasks running"),
        (check_destination, "hangs", "does not close"),
    ],
)
def test_flawed_component_fails(check, flaw, said):
    with pytest.raises(AssertionError, match=said):
        check(flaw)


@pytest.mark.parametrize(
    ("seconds", "said"), [(0, "answers its sender before a message is delivered"), (1e6, "does not answer its sender")]
)
def test_sender_must_be_answered_on_delivery(seconds, said):
    config = Config(input=Source(flaw="never acknowledges"))
    with pytest.raises(AssertionError, match=said):
        on_virtual_time(check_input(config, send=lambda _: asyncio.sleep(seconds), acknowledges="sender"))
