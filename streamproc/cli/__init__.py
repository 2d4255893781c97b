"""The command line. Each subcommand is a module with a `command`, imported only when it is used."""

import sys
from importlib import import_module
from typing import Any

import click

from streamproc.cli.options import Options, config_options, watch_option
from streamproc.core.errors import FatalError
from streamproc.version import __version__

_COMMANDS = (
    "run",
    "serve",
    "validate",
    "test",
    "blobl",
    "schedule",
    "backfill",
    "runs",
    "query",
    "node",
    "list",
    "schema",
)
_ALIASES = {"lint": "validate", "streams": "serve"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = _ALIASES.get(cmd_name, cmd_name)
        return import_module(f"streamproc.cli.{name}").command if name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FatalError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-v", "--version", message="streamproc %(version)s")
@watch_option
@config_options
def main(options: Options) -> None:
    """A stream processor configured in YAML.

    With no command, runs the config given with -c.
    """
    context = click.get_current_context()
    if options.watch and context.invoked_subcommand not in (None, "run", "serve", "streams"):
        raise click.UsageError(f"--watch is for running a config, not for {context.invoked_subcommand}")
    if context.invoked_subcommand is None:
        if options.config is None and not options.overrides and sys.stdin.isatty():
            raise click.UsageError("name a config with -c FILE")
        context.invoke(import_module("streamproc.cli.run").command)
