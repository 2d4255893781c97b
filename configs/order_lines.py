"""The function that python-function.yaml names."""

from collections.abc import Iterator

from streamproc.plugin import Message


def split(message: Message) -> Iterator[Message]:
    order = message.value
    if order["status"] != "cancelled":
        for item in order["items"]:
            yield message.with_value({"order": order["id"], **item}).with_meta(country=order["customer"]["country"])
