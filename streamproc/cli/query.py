import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path

import click

from streamproc.cli.options import Options, data_dir_option
from streamproc.cli.rows import PRINTERS, visible
from streamproc.cli.times import Moment
from streamproc.clients.query import (
    DEFAULT_MEMORY_MB,
    EXTRA,
    LEAST_MEMORY_MB,
    QueryError,
    Select,
    Window,
    diagnostic,
    open_result,
)
from streamproc.core.errors import FatalError, TextError
from streamproc.schedule import Time
from streamproc.store.streams import SQL_TYPES, open_reader


@click.command("query")
@click.argument("sql", required=False)
@click.option("--from", "since", type=Moment(), help="Leave out earlier events. UTC, unless it has an offset.")
@click.option("--to", "until", type=Moment(), help="Leave out events at this time or later.")
@click.option("--format", "form", type=click.Choice(list(PRINTERS)), default="table", help="How to print.")
@click.option(
    "--max-memory-mb",
    type=click.IntRange(LEAST_MEMORY_MB, 2**30),
    default=DEFAULT_MEMORY_MB,
    show_default=True,
    help="What sorting, joining and grouping may hold before they spill to disk.",
)
@data_dir_option
@click.make_pass_decorator(Options, ensure=True)
def command(
    options: Options, sql: str | None, since: Time | None, until: Time | None, form: str, max_memory_mb: int
) -> None:
    """Run one SELECT over the stored streams and tables, or with no SQL, list them.

    If SQL is -, it is read from standard input.
    """
    window = Window(*(time.in_zone(UTC) if time else None for time in (since, until)))
    if window.start is not None and window.end is not None and window.start >= window.end:
        raise click.UsageError("--from must be earlier than --to")
    if sql is None:
        if since or until:
            raise click.UsageError("--from and --to need SQL")
        _list_streams(options.data_dir, form)
        return
    if not EXTRA.is_installed:
        raise FatalError(f"running SQL needs the query extra, which is not installed: {EXTRA.remedy}")
    if sql == "-":
        sql = sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")
    with _pointing_into(sql):
        asyncio.run(_print_result(options.data_dir, Select.parse(sql), window, max_memory_mb, form))


@contextmanager
def _pointing_into(sql: str) -> Iterator[None]:
    try:
        yield
        return
    except TextError as error:
        remarks = error.remarks
    except QueryError as error:
        if error.remark is None:
            raise
        remarks = (error.remark,)
    for remark in remarks:
        click.echo(diagnostic(sql, remark), err=True)
    raise SystemExit(1)


async def _print_result(data_dir: Path, select: Select, window: Window, max_memory_mb: int, form: str) -> None:
    async with open_result(data_dir, select, window, max_memory_mb) as result:
        for warning in result.warnings:
            click.echo(f"warning: {visible(warning)}", err=True)
        if result.columns:
            printed = PRINTERS[form](result.columns)
            _write(printed(await result.fetch()))
            while rows := await result.fetch():
                _write(printed(rows))


def _list_streams(data_dir: Path, form: str) -> None:
    with open_reader(data_dir) as reader:
        streams = reader.streams()
    if not streams:
        click.echo(f"no streams in {data_dir}", err=True)
        return
    rows: list[dict[str, object]] = []
    for stream in streams:
        types = {name: SQL_TYPES[seen] for name, seen in stream.fields.items()}
        fields = types if form == "json" else ", ".join(f"{name} {kind}" for name, kind in types.items())
        first, last = (str(time) if time else None for time in (stream.first, stream.last))
        about = {"name": stream.name, "kind": stream.kind, "rows": stream.rows}
        rows.append(about | {"first": first, "last": last, "fields": fields})
    _write(PRINTERS[form](list(rows[0]))(rows))


def _write(data: bytes) -> None:
    try:
        click.echo(data, nl=False)
    except BrokenPipeError:
        # The reader has seen enough, as with `| head`. Nothing may be left for Python to flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise click.exceptions.Exit from None
    except OSError as error:
        raise FatalError(f"cannot write to stdout: {error.strerror}") from None
