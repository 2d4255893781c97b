import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Literal

from streamproc.bloblang.times.instants import find_zone
from streamproc.clients.formats.syslog import parse_rfc3164, parse_rfc5424
from streamproc.plugin import Context, MappingError, Message, Problem, Processor, Step, each_message


class ParseLog(Processor, name="parse_log", stateless=True):
    """Turn each syslog line into an object. A line that is not in the format is flagged.

    The keys are `priority`, `facility`, `severity`, `timestamp`, `hostname`, `appname`, `procid` and `message`, and
    for RFC 5424 also `version`, `msgid` and `structureddata`. What a line leaves out has no key.
    """

    format: Literal["syslog_rfc5424", "syslog_rfc3164"]
    """The format of the lines."""

    best_effort: bool = True
    """For RFC 3164, also accept a day written `Dec 02` or `Dec 2`, and fractions of a second in an RFC 3339 time."""

    allow_rfc3339: bool = True
    """For RFC 3164, also accept a timestamp in RFC 3339."""

    default_year: str = "current"
    """The year of an RFC 3164 timestamp, which names none: `current`, a number, or empty for the year 0."""

    default_timezone: str = "UTC"
    """The zone in which an RFC 3164 timestamp is shown. As in Bento, the time in the line is read as UTC."""

    codec: Literal["", "json"] = ""
    """An old field of Bento's. The result is always JSON."""

    def problems(self) -> Iterable[Problem]:
        if not re.fullmatch("current|[0-9]{0,4}", self.default_year):
            yield Problem('expected "current", a year such as 2027, or ""', "default_year")
        try:
            find_zone(self.default_timezone)
        except MappingError as error:
            yield Problem(str(error), "default_timezone")

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Step]:
        zone = find_zone(self.default_timezone)

        def parse(message: Message) -> Message:
            if self.format == "syslog_rfc5424":
                return message.with_value(parse_rfc5424(message.data))
            is_current = self.default_year == "current"
            year = context.clock.now().datetime().year if is_current else int(self.default_year or 0)
            fields = parse_rfc3164(
                message.data, year=year, zone=zone, rfc3339=self.allow_rfc3339, loose=self.best_effort
            )
            return message.with_value(fields)

        yield each_message(context, parse)
