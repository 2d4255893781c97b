"""The options that say which config to load and how. They may stand before or after the subcommand."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import click

from streamproc.cli.paths import config_files
from streamproc.config.loader import Loader
from streamproc.config.model import Config
from streamproc.core.context import DEFAULT_DATA_DIR
from streamproc.core.errors import FatalError, describe
from streamproc.core.log import LEVELS
from streamproc.core.policy import NO_POLICY, Policy
from streamproc.core.registry import Registry

Command = TypeVar("Command", bound=Callable[..., Any])


@dataclass
class Options:
    config: Path | None = None
    plugins: list[Path] = field(default_factory=list)
    env_files: list[Path] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    resources: list[str] = field(default_factory=list)
    policies: list[Path] = field(default_factory=list)
    log_level: str | None = None
    watch: bool = False
    state_option: str | None = field(default=None, repr=False)
    data_dir: Path = field(default_factory=lambda: Path(os.environ.get("STREAMPROC_DATA_DIR") or DEFAULT_DATA_DIR))

    @property
    def state(self) -> str | None:
        """Ask after `load`, since an env file may set it."""
        return self.state_option or os.environ.get("STREAMPROC_STATE")

    @cached_property
    def loader(self) -> Loader:
        # An env file can add a policy, but cannot take away the one that the process was started with.
        policies = [*self.policies, *_policy_variable()]
        for path in self.env_files:
            _load_env_file(path)
        registry = Registry(self.plugins)
        level = [f"logger.level={self.log_level}"] if self.log_level else []
        return Loader(
            registry,
            overrides=self.overrides + level,
            resource_files=config_files(self.resources),
            policy=_all_of([*policies, *_policy_variable()], registry),
        )

    def load(self) -> Config:
        """The config, after printing its diagnostics. If it is invalid, the command ends with status 1."""
        loaded = self.loader.load_file(self.config) if self.config else self.loader.load_text("")
        for diagnostic in loaded.diagnostics:
            click.echo(diagnostic, err=True)
        if loaded.config is None:
            raise SystemExit(1)
        return loaded.config


def _policy_variable() -> list[Path]:
    return [Path(path)] if (path := os.environ.get("STREAMPROC_POLICY")) else []


def _all_of(paths: list[Path], registry: Registry) -> Policy:
    policy = NO_POLICY
    for path in dict.fromkeys(paths):
        from streamproc.config.policy import read_policy

        policy |= read_policy(path, registry)
    return policy


def _load_env_file(path: Path) -> None:
    from dotenv.parser import parse_stream

    try:
        with path.open(encoding="utf-8-sig") as stream:
            for line in parse_stream(stream):
                if line.error:
                    raise ValueError(f"line {line.original.line} is not NAME=value, or has an unclosed quote")
                if line.key and line.value is not None:
                    os.environ[line.key] = line.value
    except (OSError, ValueError) as error:
        raise FatalError(f"cannot read the env file {path}: {describe(error).removeprefix(f'{path}: ')}") from None


def _remember(context: click.Context, parameter: click.Parameter, value: Any) -> None:
    options, name = context.ensure_object(Options), parameter.name or ""
    if parameter.multiple:
        getattr(options, name).extend(value)
    elif value is not None:
        setattr(options, name, value)


def _option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    return click.option(*names, expose_value=False, callback=_remember, **settings)


def plugin_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `--plugins`, and passes the command its `Options`."""
    return _option(
        "--plugins",
        type=click.Path(path_type=Path),
        multiple=True,
        envvar="STREAMPROC_PLUGINS",
        help=f"A plugin file, or a folder of them. Also STREAMPROC_PLUGINS, separated by '{os.pathsep}'.",
    )(click.make_pass_decorator(Options, ensure=True)(command))


def policy_option(command: Callable[..., Any]) -> Callable[..., Any]:
    return _option(
        "--policy",
        "policies",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        multiple=True,
        help="Refuse what this policy disables, as well as what that in STREAMPROC_POLICY does.",
    )(command)


def data_dir_option(command: Callable[..., Any]) -> Callable[..., Any]:
    return _option(
        "--data-dir",
        type=click.Path(path_type=Path, readable=False),
        help="Where state is kept. Default: STREAMPROC_DATA_DIR, or .streamproc.",
    )(command)


def watch_option(command: Callable[..., Any]) -> Callable[..., Any]:
    def remember(context: click.Context, _: click.Parameter, given: bool) -> None:
        context.ensure_object(Options).watch |= given

    about = "Run the config again whenever it or a -r file changes."
    names = "-w", "--watch", "--watcher"
    return click.option(*names, is_flag=True, expose_value=False, callback=remember, help=about)(command)


def config_options(command: Callable[..., Any]) -> Callable[..., Any]:
    path = click.Path(path_type=Path, readable=False)
    levels = click.Choice([*LEVELS, "ALL", "OFF", "NONE"], case_sensitive=False)
    command = data_dir_option(policy_option(plugin_options(command)))
    shared = "Share schedules with replicas, in PostgreSQL. Default: STREAMPROC_STATE."
    command = _option("--state", "state_option", metavar="URL", help=shared)(command)
    for names, settings in [
        (
            ("--log.level", "log_level"),
            {"type": levels, "metavar": "LEVEL", "help": "Override logger.level."},
        ),
        (
            ("-e", "--env-file", "env_files"),
            {"type": path, "multiple": True, "help": "Set variables from a file."},
        ),
        (
            ("-s", "--set", "overrides"),
            {"metavar": "PATH=VALUE", "multiple": True, "help": "Override a field."},
        ),
        (
            ("-r", "--resources"),
            {"metavar": "PATH", "multiple": True, "help": "Add the resources in a file, folder or quoted glob."},
        ),
        (("-c", "--config"), {"type": path, "help": "The config file."}),
    ]:
        command = _option(*names, **settings)(command)
    return command
