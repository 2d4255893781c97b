"""Embedding streamproc: load a config, validate it, run it.

```python
config = streamproc.load("config.yaml")
await streamproc.Pipeline(config).run()
```
"""

from streamproc.config.diagnostics import ConfigError, Diagnostic
from streamproc.config.model import Config
from streamproc.core.context import Tally
from streamproc.core.errors import FatalError
from streamproc.embedding import Pipeline, load, loads, validate
from streamproc.version import __version__

__all__ = [
    "Config",
    "ConfigError",
    "Diagnostic",
    "FatalError",
    "Pipeline",
    "Tally",
    "__version__",
    "load",
    "loads",
    "validate",
]
