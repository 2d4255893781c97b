"""What an expression can see besides its message."""

from dataclasses import dataclass, field
from typing import Any, cast

from streamproc.core.cache import Entries
from streamproc.core.clock import Clock
from streamproc.core.values import Meta


@dataclass(frozen=True, kw_only=True)
class Scope:
    clock: Clock = field(default_factory=Clock)
    counters: dict[str, int] = field(default_factory=dict)
    """The named counters of `count()`."""
    meta: Meta = field(default_factory=dict)
    """The metadata that an expression reads where no message exists yet."""
    resources: dict[tuple[str, str], Any] = field(default_factory=dict)
    """What is shared by label, by kind and label."""

    def cache(self, label: str) -> Entries:
        if ("cache", label) not in self.resources:
            raise ValueError(f'no cache resource has the label "{label}"')
        return cast(Entries, self.resources["cache", label])
