"""Everyday work on text. Where a method takes either, bytes give bytes and a string gives a string."""

from collections.abc import Callable

from streamproc.bloblang.library import Example, method
from streamproc.bloblang.values import equal, mismatch
from streamproc.core.json import to_bytes, to_text
from streamproc.core.values import Value

# Python's own idea of white space also takes in four control characters.
_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def _like(original: str | bytes, text: str) -> str | bytes:
    return text if type(original) is str else to_bytes(text)


def _recase(text: str | bytes, change: Callable[[str], str]) -> str | bytes:
    """Each letter changes by itself and stays one letter, as in Bento: `ß` has no upper case."""
    if type(text) is str and text.isascii():
        return change(text)
    return _like(text, "".join(new if len(new := change(old)) == 1 else old for old in to_text(text)))


@method(Example("root = this.code.uppercase()", '{"code":"nl"}', "NL"))
def uppercase(text: str | bytes) -> str | bytes:
    """The text in upper case."""
    return _recase(text, str.upper)


@method(Example("root = this.email.lowercase()", '{"email":"Ada@Example.org"}', "ada@example.org"))
def lowercase(text: str | bytes) -> str | bytes:
    """The text in lower case."""
    return _recase(text, str.lower)


@method(Example('root = [this.a.trim(), this.b.trim("*")]', '{"a":" x ","b":"**y*"}', '["x","y"]'))
def trim(text: str | bytes, cutset: str | None = None) -> str | bytes:
    """The text without white space, or the characters of `cutset`, at either end."""
    return _like(text, to_text(text).strip(_SPACE if cutset is None else cutset))


@method(Example('root = this.tag.trim_prefix("v")', '{"tag":"v1.2"}', "1.2"))
def trim_prefix(text: str | bytes, prefix: str) -> str | bytes:
    """The text without `prefix`, if it starts with that."""
    return _like(text, to_text(text).removeprefix(prefix))


@method(Example('root = this.file.trim_suffix(".csv")', '{"file":"may.csv"}', "may"))
def trim_suffix(text: str | bytes, suffix: str) -> str | bytes:
    """The text without `suffix`, if it ends with that."""
    return _like(text, to_text(text).removesuffix(suffix))


@method(Example('root = this.path.has_prefix("/api")', '{"path":"/api/users"}', "true"))
def has_prefix(text: str, value: str) -> bool:
    """Whether the text starts with `value`."""
    return text.startswith(value)


@method(Example('root = this.file.has_suffix(".csv")', '{"file":"may.txt"}', "false"))
def has_suffix(text: str, value: str) -> bool:
    """Whether the text ends with `value`."""
    return text.endswith(value)


@method(Example('root = this.email.index_of("@")', '{"email":"ada@example.org"}', "3"))
def index_of(text: bytes, value: bytes) -> int:
    """How many bytes come before the first `value`, or -1."""
    return text.find(value)


@method(
    Example('root = this.day.replace_all("/", "-")', '{"day":"2027/01/15"}', "2027-01-15"),
    aliases=("replace",),
)
def replace_all(text: str | bytes, old: str, new: str) -> str | bytes:
    """The text with every `old` replaced by `new`."""
    return _like(text, to_text(text).replace(old, new))


@method(Example('root = this.tags.split(",")', '{"tags":"new,sale"}', '["new","sale"]'))
def split(value: str | bytes | list[Value], delimiter: Value) -> list[Value]:
    """The parts of a string or an array between delimiters. An empty delimiter gives the characters."""
    if isinstance(value, list):
        parts: list[Value] = [[]]
        for item in value:
            if equal(delimiter, item):
                parts.append([])
            else:
                parts[-1].append(item)
        return parts
    if type(delimiter) is not str:
        raise mismatch(delimiter, "a string as the delimiter")
    parts = to_text(value).split(delimiter) if delimiter else list(to_text(value))
    return parts if type(value) is str else [to_bytes(part) for part in parts]


@method(Example('root = this.words.join(" ")', '{"words":["good","day"]}', "good day"))
def join(items: list[Value], delimiter: str = "") -> str:
    """An array of strings as one string."""
    for item in items:
        if type(item) is not str and type(item) is not bytes:
            raise mismatch(item, "every element to be a string")
    return delimiter.join(map(to_text, items))
