import json

import click

from streamproc.bloblang import library
from streamproc.cli.flags import ENV_FILE, PLUGINS, format_flag, with_options
from streamproc.cli.options import Options
from streamproc.config.docstrings import summary
from streamproc.core.registry import KINDS

_PLURALS = [f"{kind}s" for kind in KINDS]
_CALLS: dict[str, library.Kind] = {"functions": "function", "methods": "method"}


@click.command("list")
@click.argument("kinds", nargs=-1, type=click.Choice([*_PLURALS, *_CALLS]))
@format_flag("text", "json")
@with_options(ENV_FILE, PLUGINS)
def command(options: Options, kinds: tuple[str, ...], form: str) -> None:
    """List components, or Bloblang's functions and methods.

    Those of plugins are included. With no kind named, every component is listed.
    """
    registry = options.loader.registry
    broken: list[Exception] = []
    listed = {
        plural: _calls(_CALLS[plural], broken)
        if plural in _CALLS
        else {each.name: summary(each) for each in registry.components(plural.removesuffix("s"))}
        for plural in kinds or _PLURALS
    }
    if form == "json":
        click.echo(json.dumps({plural: list(summaries) for plural, summaries in listed.items()}))
    else:
        page = click.HelpFormatter(max_width=110)
        for plural, summaries in listed.items():
            with page.section(plural):
                page.write_dl(list(summaries.items()))
        click.echo(page.getvalue(), nl=False)
    for error in (*registry.broken.values(), *broken):
        click.echo(f"warning: {error}", err=True)


def _calls(kind: library.Kind, broken: list[Exception]) -> dict[str, str]:
    summaries = {}
    for name in library.names(kind):
        try:
            if declaration := library.find(kind, name):
                summaries[name] = " ".join(declaration.doc.split("\n\n")[0].split())
        except library.Unavailable as error:
            broken.append(error)
    return summaries
