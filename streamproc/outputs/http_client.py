from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import field

from streamproc.clients.http.exchange import Part, RequestFailed, RequestMaker
from streamproc.clients.http.replies import leave_as_replies
from streamproc.clients.http.settings import ClientSettings
from streamproc.plugin import Batch, BatchingOutput, Context, Positive, Problem, Undeliverable, Writer


class HttpClient(BatchingOutput, ClientSettings, name="http_client"):
    """Send each message as a request. It is delivered once the server answers with success.

    A message is sent again for as long as the server is unreachable, answers 5xx, or asks for patience. One that
    it still refuses with another 4xx after `retries` can never be delivered: it goes to a fallback or back to its
    sender, or else ends the run.
    """

    batch_as_multipart: bool = False
    """Send a batch as one multipart request."""

    multipart: list[Part] = field(default_factory=list)
    """The parts of a multipart body to send in place of the message."""

    propagate_response: bool = False
    """Give each response to the input, as `sync_response` would."""

    max_in_flight: Positive = 1
    """How many requests may be under way at once. More than one gives up order."""

    def problems(self) -> Iterable[Problem]:
        yield from super().problems()
        if self.multipart and self.payload and self.payload.source:
            yield Problem("payload and multipart would both be the body", "multipart", "keep one")
        if self.extract_headers.is_on and not self.propagate_response:
            yield Problem("extract_headers has no effect without propagate_response", "extract_headers", warning=True)

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Writer]:
        make_request = RequestMaker(self, context, self.multipart)

        async def write(batch: Batch) -> None:
            try:
                response = await client.send(
                    make_request(batch), reading="whole" if self.propagate_response else "none"
                )
            except RequestFailed as failure:
                if failure.lasting:
                    raise Undeliverable(str(failure)) from None
                raise
            if self.propagate_response:
                leave_as_replies(response.in_place_of(batch))

        async with self.client(context) as client:
            if self.batch_as_multipart:
                yield Writer.per_batch(write, self.max_in_flight)
            else:
                yield Writer.per_message(lambda message: write([message]), self.max_in_flight)
