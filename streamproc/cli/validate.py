import json

import click

from streamproc.cli.options import Options, config_options
from streamproc.cli.paths import config_files
from streamproc.unittests.suite import check_file


@click.command("validate")
@click.argument("paths", nargs=-1, type=click.Path(readable=False))
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="How to print.")
@config_options
def command(options: Options, paths: tuple[str, ...], form: str) -> None:
    """Check configs and their unit tests without running them (alias: lint).

    PATHS are files, folders or globs. The status is 1 if there are errors, and 0 on warnings alone.
    """
    files = config_files([*paths, *([str(options.config)] if options.config else [])])
    if not files:
        raise click.UsageError("name a file, folder or glob to check")
    # A resource file is checked with each config, whose own resources it may name, and its problems are shown once.
    shared = {file.resolve() for file in options.loader.resource_files}
    configs = [file for file in files if file.resolve() not in shared] or files
    diagnostics = list({str(found): found for file in configs for found in check_file(file, options.loader)}.values())
    errors = sum(diagnostic.severity == "error" for diagnostic in diagnostics)
    if form == "json":
        click.echo(json.dumps([diagnostic.as_json() for diagnostic in diagnostics], indent=2))
    else:
        for diagnostic in diagnostics:
            click.echo(diagnostic)
        counts = {"file": len(files), "error": errors, "warning": len(diagnostics) - errors}
        click.echo(", ".join(f"{n} {noun}{'' if n == 1 else 's'}" for noun, n in counts.items()), err=True)
    raise SystemExit(1 if errors else 0)
