import json

import click

from streamproc.cli.options import Options, plugin_options
from streamproc.config.docstrings import summary
from streamproc.core.registry import KINDS

_PLURALS = [f"{kind}s" for kind in KINDS]


@click.command("list")
@click.argument("kinds", nargs=-1, type=click.Choice(_PLURALS))
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="How to print.")
@plugin_options
def command(options: Options, kinds: tuple[str, ...], form: str) -> None:
    """List the components, those of plugins included."""
    registry = options.loader.registry
    listed = {plural: registry.components(plural.removesuffix("s")) for plural in kinds or _PLURALS}
    if form == "json":
        click.echo(json.dumps({plural: [each.name for each in found] for plural, found in listed.items()}))
    else:
        page = click.HelpFormatter(max_width=110)
        for plural, components in listed.items():
            with page.section(plural):
                page.write_dl([(component.name, summary(component)) for component in components])
        click.echo(page.getvalue(), nl=False)
    for error in registry.broken.values():
        click.echo(f"warning: {error}", err=True)
