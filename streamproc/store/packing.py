"""Chunks as bytes, with their batches, null payloads, error flags and the types of their metadata."""

from dataclasses import astuple
from datetime import timedelta, timezone
from zoneinfo import ZoneInfo

from msgspec import msgpack

from streamproc.core.chunk import Chunk
from streamproc.core.message import Failure, Message
from streamproc.core.values import NANOS, Timestamp, Value, year_and_moment

_TIMESTAMP, _LONG_INTEGER, _RAW_TEXT = 1, 2, 3


def pack(chunk: Chunk) -> bytes:
    payloads: list[bytes | None] = list(chunk.payloads())
    errors = {}
    for index, message in enumerate(chunk.messages if chunk.bodies is None else ()):
        if message.is_null:
            payloads[index] = None
        if message.error:
            errors[index] = astuple(message.error)
    # Neighbours often share their metadata, which is then written once.
    metas = chunk.metas()
    changes = {index: dict(meta) for index, meta in enumerate(metas) if not index or meta is not metas[index - 1]}
    record = [payloads, changes, errors, chunk.sizes and list(chunk.sizes)]
    try:
        return msgpack.encode(record)
    except (TypeError, OverflowError, UnicodeEncodeError):
        return msgpack.encode(_extended(record), enc_hook=lambda extension: extension.ext)


def unpack(packed: bytes) -> Chunk:
    """Raises `ValueError` if `packed` is damaged."""
    payloads, changes, errors, sizes = msgpack.decode(packed, ext_hook=_restored)
    meta = changes[0]
    metas = [meta := changes.get(index, meta) for index in range(len(payloads))]
    if not (errors or sizes or None in payloads):
        return Chunk.of_bodies(payloads, metas if len(changes) > 1 else meta)
    failures = [Failure(*errors[index]) if index in errors else None for index in range(len(payloads))]
    return Chunk(list(map(Message, payloads, metas, failures)), sizes=sizes)


def _extended(value: Value) -> Value:
    """`value`, with an extension in place of all that MessagePack has no type for."""
    if isinstance(value, dict):
        return dict(zip(map(_extended, value), map(_extended, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return [_extended(item) for item in value]
    if isinstance(value, Timestamp):
        offset = year_and_moment(value.nanos // NANOS, value.zone)[1].utcoffset() or timedelta()
        zone = getattr(value.zone, "key", None) or offset.total_seconds()
        return _Extension(_TIMESTAMP, [str(value.nanos), zone])
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return _Extension(_LONG_INTEGER, hex(value))
    if isinstance(value, str) and not value.isascii():
        return _Extension(_RAW_TEXT, value.encode(errors="surrogatepass"))
    return value


class _Extension:
    """Unlike `msgpack.Ext`, it can be the key of a dict."""

    def __init__(self, code: int, content: Value) -> None:
        self.ext = msgpack.Ext(code, msgpack.encode(content))


def _restored(code: int, data: memoryview) -> Value:
    content = msgpack.decode(data)
    if code == _TIMESTAMP:
        nanos, zone = content
        return Timestamp(int(nanos), ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(seconds=zone)))
    return int(content, 16) if code == _LONG_INTEGER else content.decode(errors="surrogatepass")
