import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import tzinfo
from itertools import islice

import click

from streamproc.cli.flags import LOADING, format_flag, with_options
from streamproc.cli.options import Options
from streamproc.cli.times import Moment
from streamproc.config.model import Config
from streamproc.core.clock import Clock
from streamproc.core.component import Component
from streamproc.core.errors import FatalError
from streamproc.core.fields import walk
from streamproc.core.values import NANOS, Timestamp
from streamproc.schedule import Cadence, Calendar, Schedule, Time


@click.command("schedule")
@click.option(
    "--from",
    "start",
    type=Moment(),
    help="Show a pipeline that first starts then; by default, now. Without an offset, it is in the schedule's zone.",
)
@click.option(
    "--count", type=click.IntRange(min=1), default=10, show_default=True, metavar="N", help="Ticks for each schedule."
)
@format_flag("text", "json")
@with_options(*LOADING)
def command(options: Options, start: Time | None, count: int, form: str) -> None:
    """Show the coming ticks of a config's schedules."""
    options.require_config()
    found = list(_schedules(options.load()))
    if not found:
        raise FatalError('the config has no schedule: wrap an input, processors or an output in "scheduled"')
    now = (Clock().now().nanos // NANOS + 1) * NANOS
    for index, (name, schedule) in enumerate(found):
        anchor = start.in_zone(schedule.zone) if start else now
        # A cron in `generate` waits for its first tick.
        after = anchor if isinstance(schedule, Cadence) else anchor - 1
        windows = _windows(schedule.calendar(anchor), after, count, schedule.zone)
        if form == "json":
            for window in windows:
                click.echo(json.dumps(({"schedule": name} if len(found) > 1 else {}) | window.as_json()))
            continue
        click.echo("\n" * (index > 0) + f"{name}: {schedule.describe()}")
        shown = 0
        for window in windows:
            click.echo(f"  {window}")
            shown += 1
        if shown < count:
            click.echo("  then the schedule is over" if shown else "  no ticks remain: the schedule is over")


def _schedules(config: Config) -> Iterator[tuple[str, Schedule | Cadence]]:
    for part in walk(config):
        if isinstance(part, Component):
            name = part.label or part.place.removeprefix("root.")
            if isinstance(part, Schedule):
                yield name, part
            yield from ((name, field) for field in vars(part).values() if isinstance(field, Cadence) and field.rule)


@dataclass(frozen=True)
class _Window:
    start: Timestamp
    tick: Timestamp

    def as_json(self) -> dict[str, str]:
        return {"time": str(self.tick), "window_start": str(self.start), "window_end": str(self.tick)}

    def __str__(self) -> str:
        there = self.tick.datetime()
        here = there.astimezone()
        local = "" if here.utcoffset() == there.utcoffset() else f" ({here:%a %H:%M %Z} here)"
        return f"{_readable(self.tick)}{local}  covers from {_readable(self.start)}"


def _windows(calendar: Calendar, t: int, count: int, zone: tzinfo) -> Iterator[_Window]:
    for start, tick in islice(calendar.windows(t), count):
        yield _Window(Timestamp(start, zone), Timestamp(tick, zone))


def _readable(time: Timestamp) -> str:
    fraction = f".{time.nanos % NANOS:09}".rstrip("0").rstrip(".")
    return time.datetime().strftime(f"%a %Y-%m-%d %H:%M:%S{fraction} %Z")
