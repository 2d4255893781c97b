"""JSON as Bento reads and writes it: exact integers, sorted keys, and `2` for a whole float."""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import accumulate, repeat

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
_WHOLE = re.compile(rb"\.0(?![^,}\]\n])")
_EXPONENT = re.compile(rb"e(?<=\de)-?\d+(?:[,}\]\n]|\Z)")
_ESCAPE = re.compile(rb"\\.")
_SURROGATE = re.compile("[\ud800-\udfff]")
_STRING_OR_FLOAT = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|(-?\d+(?:\.\d+)?e-?\d+)|[\d.]+')


def format_float(number: float) -> str:
    """The shortest digits that give the number back, with an exponent only outside 1e-6 to 1e21."""
    text = repr(number)
    if "e" not in text or not math.isfinite(number):
        return text.removesuffix(".0")
    if 1e-6 <= abs(number) < 1e21:
        return format(Decimal(text), "f")
    return text.replace("e-0", "e-")


def _respell_floats(text: bytes) -> bytes:
    text = _without_point_zero(text)
    return _respell_exponents(text) if _EXPONENT.search(text) else text


def _without_point_zero(text: bytes) -> bytes:
    """A `.0` is inside a string, and stays, if an odd number of quotes comes before it."""
    if len(pieces := _WHOLE.split(text)) == 1:
        return text
    unescaped = map(_ESCAPE.sub, repeat(b""), pieces) if b"\\" in text else pieces
    quotes = accumulate(map(bytes.count, unescaped, repeat(b'"')))
    return b"".join([piece + b".0" if count % 2 else piece for piece, count in zip(pieces, quotes, strict=True)])


def _respell_exponents(text: bytes) -> bytes:
    def respell(token: re.Match[bytes]) -> bytes:
        return format_float(float(token[1])).encode() if token[1] else token[0]

    lines = text.split(b"\n")
    return b"\n".join([_STRING_OR_FLOAT.sub(respell, line) if _EXPONENT.search(line) else line for line in lines])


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
        return _respell_floats(_encoder.encode_lines(values))
    except (UnicodeEncodeError, RecursionError):
        return b"".join(encode(value) + b"\n" for value in values)


def to_bytes(value: Value) -> bytes:
    """A value as a payload, header or file name: text and bytes as they are, anything else as JSON."""
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape")
    if isinstance(value, bytes):
        return value
    return str(value).encode() if isinstance(value, Timestamp) else encode(value)


def to_text(value: Value) -> str:
    """`to_bytes` as text. Bytes that are not UTF-8 survive the way back."""
    return value if isinstance(value, str) else to_bytes(value).decode("utf-8", "surrogateescape")
