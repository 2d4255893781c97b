"""Embedding streamproc: load a config, validate it, run it.

```python
config = streamproc.load("config.yaml")
await streamproc.Pipeline(config).run()
```
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from streamproc.config.diagnostics import ConfigError, Diagnostic
from streamproc.config.loader import Loaded, Loader
from streamproc.config.model import Config
from streamproc.core.errors import FatalError
from streamproc.core.policy import NO_POLICY, Policy
from streamproc.core.registry import Registry
from streamproc.server.pipeline import Pipeline
from streamproc.version import __version__

__all__ = [
    "Config",
    "ConfigError",
    "Diagnostic",
    "FatalError",
    "Pipeline",
    "__version__",
    "load",
    "loads",
    "validate",
]

_Paths = Iterable[str | Path]
_Policy = str | Path | Policy | None


def load(
    path: str | Path,
    *,
    resources: _Paths = (),
    plugins: _Paths = (),
    env: Mapping[str, str] = os.environ,
    policy: _Policy = None,
) -> Config:
    """The config in a file. Raises `ConfigError`, which lists every problem.

    `resources` are files whose resources are added, as with `-r`. `policy` is a file, as with `--policy`.
    """
    return _checked(_loader(resources, plugins, env, policy).load_file(Path(path)))


def loads(
    text: str,
    *,
    resources: _Paths = (),
    plugins: _Paths = (),
    env: Mapping[str, str] = os.environ,
    policy: _Policy = None,
) -> Config:
    """`load`, from YAML text."""
    return _checked(_loader(resources, plugins, env, policy).load_text(text))


def validate(
    path: str | Path,
    *,
    resources: _Paths = (),
    plugins: _Paths = (),
    env: Mapping[str, str] = os.environ,
    policy: _Policy = None,
) -> list[Diagnostic]:
    """The errors and warnings of a config file. No connection is opened."""
    return _loader(resources, plugins, env, policy).load_file(Path(path)).diagnostics


def _loader(resources: _Paths, plugins: _Paths, env: Mapping[str, str], policy: _Policy) -> Loader:
    registry = Registry(plugins)
    if isinstance(policy, str | Path):
        from streamproc.config.policy import read_policy

        policy = read_policy(policy, registry)
    return Loader(registry, env, resource_files=list(map(Path, resources)), policy=policy or NO_POLICY)


def _checked(loaded: Loaded) -> Config:
    if loaded.config is None:
        raise ConfigError(loaded.diagnostics)
    return loaded.config
