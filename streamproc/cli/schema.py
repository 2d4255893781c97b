import json

import click

from streamproc.cli.flags import ENV_FILE, PLUGINS, with_options
from streamproc.cli.options import Options
from streamproc.config.schema import config_schema


@click.command("schema")
@with_options(ENV_FILE, PLUGINS)
def command(options: Options) -> None:
    """Print the JSON Schema of a config, plugins included."""
    registry = options.loader.registry
    click.echo(json.dumps(config_schema(registry), indent=1))
    for error in registry.broken.values():
        click.echo(f"warning: {error}", err=True)
