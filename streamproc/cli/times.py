"""Times on the command line."""

from typing import Any

import click

from streamproc.schedule import Time


class Moment(click.ParamType):  # type: ignore[type-arg]  # Not generic in the oldest click supported.
    """RFC 3339, a bare date, or a space for the T. The value's `in_zone(zone)` is the instant."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Time:
        try:
            return value if isinstance(value, Time) else Time.parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
