"""The results of queries and decoders, as payloads."""

from streamproc.core import json
from streamproc.plugin import Message, Value


def with_document(message: Message, value: Value) -> Message:
    """`with_value`, except that text keeps its quotes: the payload is always JSON."""
    return message.with_data(json.encode(value)) if isinstance(value, str | bytes) else message.with_value(value)
