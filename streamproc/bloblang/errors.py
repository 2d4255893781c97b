"""How a mapping fails on a message."""

from streamproc.core.errors import describe

MAX_MAP_DEPTH = 5000


class MappingError(Exception):
    """A mapping could not be applied to a message.

    A function or method gives the reason. The generated code adds which expression and line it was.
    """

    def __init__(self, reason: str, origin: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.origin = origin
        """The expression that gave the value. Empty when the reason stands alone; None when not yet known."""
        self.line = ""

    @property
    def cause(self) -> str:
        """The text that `catch` hands to its fallback."""
        return f"{self.origin}: {self.reason}" if self.origin else self.reason

    def __str__(self) -> str:
        return f"failed assignment ({self.line}): {self.cause}" if self.line else self.cause


class Runaway(MappingError):
    """Recursion without end. `catch` lets it pass, since a fallback that recurses too would never finish."""


def blame(error: Exception, origin: str | None = None, line: str = "") -> MappingError:
    """Any exception as a `MappingError`, keeping the innermost origin and line."""
    if isinstance(error, RecursionError):
        error = Runaway("a value or a chain of maps is nested too deeply")
    elif not isinstance(error, MappingError):
        error = MappingError(describe(error))
    if error.origin is None:
        error.origin = origin
    error.line = error.line or line
    return error
