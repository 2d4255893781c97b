import json

import click

from streamproc.cli.options import Options, plugin_options
from streamproc.config.schema import config_schema


@click.command("schema")
@plugin_options
def command(options: Options) -> None:
    """Print the JSON Schema of a config, plugins included."""
    registry = options.loader.registry
    click.echo(json.dumps(config_schema(registry), indent=1))
    for error in registry.broken.values():
        click.echo(f"warning: {error}", err=True)
