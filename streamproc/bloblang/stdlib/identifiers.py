"""Unique identifiers."""

from uuid import uuid4

from streamproc.bloblang.library import Example, function


@function(Example("root = uuid_v4().length()", "{}", "36"))
def uuid_v4() -> str:
    """A new random UUID."""
    return str(uuid4())
