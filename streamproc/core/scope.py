"""What an expression can see besides its message."""

from dataclasses import dataclass, field

from streamproc.core.clock import Clock
from streamproc.core.values import Meta


@dataclass(frozen=True, kw_only=True)
class Scope:
    clock: Clock = field(default_factory=Clock)
    counters: dict[str, int] = field(default_factory=dict)
    """The named counters of `count()`."""
    meta: Meta = field(default_factory=dict)
    """The metadata that an expression reads where no message exists yet."""
