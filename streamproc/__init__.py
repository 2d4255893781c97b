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


def load(
    path: str | Path, *, resources: _Paths = (), plugins: _Paths = (), env: Mapping[str, str] = os.environ
) -> Config:
    """The config in a file. Raises `ConfigError`, which lists every problem.

    `resources` are files whose resources are added, as with `-r`.
    """
    return _checked(_loader(resources, plugins, env).load_file(Path(path)))


def loads(text: str, *, resources: _Paths = (), plugins: _Paths = (), env: Mapping[str, str] = os.environ) -> Config:
    """`load`, from YAML text."""
    return _checked(_loader(resources, plugins, env).load_text(text))


def validate(
    path: str | Path, *, resources: _Paths = (), plugins: _Paths = (), env: Mapping[str, str] = os.environ
) -> list[Diagnostic]:
    """The errors and warnings of a config file. No connection is opened."""
    return _loader(resources, plugins, env).load_file(Path(path)).diagnostics


def _loader(resources: _Paths, plugins: _Paths, env: Mapping[str, str]) -> Loader:
    return Loader(Registry(plugins), env, resource_files=list(map(Path, resources)))


def _checked(loaded: Loaded) -> Config:
    if loaded.config is None:
        raise ConfigError(loaded.diagnostics)
    return loaded.config
