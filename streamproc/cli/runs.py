import asyncio
import json
from dataclasses import asdict

import click

from streamproc.cli.options import Options, config_options
from streamproc.core.durations import format_duration
from streamproc.core.errors import FatalError
from streamproc.core.fields import walk
from streamproc.core.values import NANOS, Timestamp
from streamproc.inputs.scheduled import ScheduledInput
from streamproc.store.database import open_database
from streamproc.store.postgres import require_extra
from streamproc.store.postgres.url import StateUrl
from streamproc.store.schedules import RunRecord, recent_runs

_TIMES = ("window_start", "window_end", "started", "finished")


@click.command("runs")
@click.option("--count", type=click.IntRange(1), default=20, show_default=True, help="How many to list.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="How to print.")
@config_options
def command(options: Options, count: int, form: str) -> None:
    """List the recent runs of a config's scheduled inputs, oldest first."""
    schedules = {part.state_name: part for part in walk(options.load()) if isinstance(part, ScheduledInput)}
    if not schedules:
        raise FatalError("the config has no scheduled input")
    place, records = _recent(options, list(schedules), count)
    rows = []
    for record in records:
        row, zone = asdict(record), schedules[record.schedule].zone
        rows.append(row | {name: str(Timestamp(row[name], zone)) for name in _TIMES if row[name] is not None})
    if not rows:
        hint = "" if all(each.label for each in schedules.values()) else "; only a schedule with a label keeps any"
        click.echo(f"no runs in {place}{hint}", err=True)
    elif form == "json":
        click.echo("\n".join(map(json.dumps, rows)))
    else:
        columns = ["schedule", "kind", "window_start", "window_end", "attempt", "status", "messages", "took", "error"]
        for row, record in zip(rows, records, strict=True):
            took = None if record.finished is None else max(0, record.finished - record.started) / NANOS
            row["took"] = "" if took is None else format_duration(round(took, 3))
        _print_table([[name.upper() for name in columns], *([str(row[name]) for name in columns] for row in rows)])


def _recent(options: Options, names: list[str], count: int) -> tuple[str, list[RunRecord]]:
    """Where runs are kept, and the last of them."""
    if options.state:
        url = StateUrl.parse(options.state)
        require_extra()
        from streamproc.store.postgres.schedules import recent_shared_runs

        return str(url), asyncio.run(recent_shared_runs(url, names, count))
    if not options.data_dir.exists():
        return str(options.data_dir), []
    with open_database(options.data_dir) as database:
        return str(options.data_dir), recent_runs(database, names, count)


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        click.echo("".join(char if char.isprintable() else " " for char in line))
