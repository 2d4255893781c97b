"""JSON as Bento reads and writes it: exact integers, sorted keys, and `2` for a whole float."""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal

import msgspec

from streamproc.core.errors import Undeliverable
from streamproc.core.values import Timestamp, Value

decode: Callable[[bytes | str], Value] = msgspec.json.Decoder().decode
DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)


def _encode_other(value: object) -> str:
    if isinstance(value, Timestamp):
        return str(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


_encoder = msgspec.json.Encoder(order="sorted", enc_hook=_encode_other)

# msgspec and Go spell only these floats differently. A hit inside a string costs time, never correctness.
_WHOLE = re.compile(rb"\.0(?:[,}\]\n]|\Z)")
_EXPONENT = re.compile(rb"e(?<=\de)-?\d+(?:[,}\]\n]|\Z)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_STRING_OR_FLOAT = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|(-?\d+(?:\.\d+)?e-?\d+|-?\d+\.0(?!\d))|[\d.]+')


def format_float(number: float) -> str:
    """The shortest digits that give the number back, with an exponent only outside 1e-6 to 1e21."""
    text = repr(number)
    if "e" not in text or not math.isfinite(number):
        return text.removesuffix(".0")
    if 1e-6 <= abs(number) < 1e21:
        return format(Decimal(text), "f")
    return text.replace("e-0", "e-")


def _respell_floats(document: bytes) -> bytes:
    return _STRING_OR_FLOAT.sub(
        lambda token: format_float(float(token[1])).encode() if token[1] else token[0], document
    )


def _as_unicode(value: Value) -> Value:
    """Bytes that are not UTF-8 cannot stand in a JSON string, and become U+FFFD."""
    if isinstance(value, dict):
        return {_as_unicode(key): _as_unicode(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_unicode(item) for item in value]
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def encode(value: Value) -> bytes:
    try:
        document = _encoder.encode(value)
    except UnicodeEncodeError:
        document = _encoder.encode(_as_unicode(value))
    except RecursionError:
        raise Undeliverable("a value is nested too deeply to be written as JSON") from None
    return _respell_floats(document) if _WHOLE.search(document) or _EXPONENT.search(document) else document


def encode_lines(values: Sequence[Value]) -> bytes:
    """Each value as `encode` writes it, followed by a newline."""
    try:
        lines = _encoder.encode_lines(values)
    except (UnicodeEncodeError, RecursionError):
        return b"".join(encode(value) + b"\n" for value in values)
    for suspect in (_WHOLE, _EXPONENT):
        pieces: list[bytes] = []
        done = 0
        while hit := suspect.search(lines, done):
            start = lines.rfind(b"\n", 0, hit.start()) + 1
            end = lines.index(b"\n", hit.start())
            pieces += lines[done:start], _respell_floats(lines[start:end])
            done = end
        if pieces:
            lines = b"".join([*pieces, lines[done:]])
    return lines


def to_bytes(value: Value) -> bytes:
    """A value as a payload, header or file name: text and bytes as they are, anything else as JSON."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str | Timestamp):
        return str(value).encode(errors="surrogateescape")
    return encode(value)


def to_text(value: Value) -> str:
    """`to_bytes` as text. Bytes that are not UTF-8 survive the way back."""
    return value if isinstance(value, str) else to_bytes(value).decode(errors="surrogateescape")
