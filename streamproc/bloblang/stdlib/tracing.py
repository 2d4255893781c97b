"""Tracing. streamproc has no tracer, so these give what Bento gives without one."""

from streamproc.bloblang.library import Example, function
from streamproc.core.values import Value


@function(Example("root.flow = flow_id()", "{}", '{"flow":""}'))
def flow_id() -> str:
    """An empty string, since flows are not traced."""
    return ""


@function(Example("root = tracing_id()", "{}", "0" * 32))
def tracing_id() -> str:
    """The trace ID of a message that is not traced: 32 zeros."""
    return "0" * 32


@function(Example("root.span = tracing_span()", "{}", '{"span":{}}'))
def tracing_span() -> dict[str, Value]:
    """The span of a message that is not traced: an empty object."""
    return {}
