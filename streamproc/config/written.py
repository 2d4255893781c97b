"""How each loaded component was written, which is all that is needed to load it again."""

from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from streamproc.config.nodes import Node
from streamproc.core.component import Component
from streamproc.core.registry import Registry


@dataclass(frozen=True)
class Written:
    node: Node
    folder: Path | None
    """What the files that it names are relative to."""
    registry: Registry


WRITTEN: WeakKeyDictionary[Component, Written] = WeakKeyDictionary()
"""Not a field, so that a copy with other settings, which was never written, has no entry."""
