"""Everyday work on text. Where a method takes either, bytes give bytes and a string gives a string."""

import posixpath
import unicodedata
from collections.abc import Callable
from typing import Annotated

from streamproc.bloblang.errors import MappingError
from streamproc.bloblang.library import Example, Prepare, method
from streamproc.bloblang.values import as_string, equal, mismatch
from streamproc.core.json import to_bytes, to_text
from streamproc.core.values import Value

# Python's own idea of white space also takes in four control characters.
_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

# A word goes on across one of these, as in "o'clock" (Unicode's rules for word boundaries).
_MID_WORD = "'.:\xb7\u0387\u05f4\u2018\u2019\u2024\u2027\ufe13\ufe52\ufe55\uff07\uff0e\uff1a"
_IN_WORD = {"Lu", "Ll", "Lt", "Lm", "Mn", "Mc", "Me", "Nd", "Nl", "Pc", "Cf", "Sk"}

MAX_LENGTH = 128 * 2**20
"""The longest that a method may make a text grow, in characters or bytes."""


def check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise MappingError(f"the result would be longer than {MAX_LENGTH} characters")


def like(original: str | bytes, text: str) -> str | bytes:
    """`text` in the type of `original`."""
    return text if type(original) is str else to_bytes(text)


def _recase(text: str | bytes, change: Callable[[str], str]) -> str | bytes:
    """Each letter changes by itself and stays one letter, as in Bento: `ß` has no upper case."""
    if type(text) is str and text.isascii():
        return change(text)
    return like(text, "".join(new if len(new := change(old)) == 1 else old for old in to_text(text)))


@method(Example("root = this.code.uppercase()", '{"code":"nl"}', "NL"))
def uppercase(text: str | bytes) -> str | bytes:
    """The text in upper case."""
    return _recase(text, str.upper)


@method(Example("root = this.email.lowercase()", '{"email":"Ada@Example.org"}', "ada@example.org"))
def lowercase(text: str | bytes) -> str | bytes:
    """The text in lower case."""
    return _recase(text, str.lower)


def _continues_word(character: str, previous: str) -> bool:
    if character in _MID_WORD:
        return previous not in _MID_WORD
    category = unicodedata.category(character)
    return category in _IN_WORD or (category == "Lo" and unicodedata.east_asian_width(character) != "W")


@method(Example("root = this.name.capitalize()", '{"name":"anne-marie DUPONT"}', "Anne-Marie Dupont"))
def capitalize(text: str | bytes) -> str | bytes:
    """The text with the first letter of each word in upper case, and the others in lower case."""
    whole, pieces, end = to_text(text), [], 0
    while end < len(whole):
        start, first = end, whole[end]
        end += 1
        if not (first.islower() or first.istitle()):
            pieces.append(first)
            continue
        while end < len(whole) and _continues_word(whole[end], whole[end - 1]):
            end += 1
        # Lowered as a whole, because a Greek sigma depends on the letters before it.
        pieces.append(first.title() + whole[start:end].lower()[len(first.lower()) :])
    return like(text, "".join(pieces))


@method(Example("root = this.code.reverse()", '{"code":"ab1"}', "1ba"))
def reverse(text: str | bytes) -> str | bytes:
    """The characters of a string, or the bytes, from last to first."""
    return text[::-1]


@method(Example('root = "*".repeat(this.stars)', '{"stars":3}', "***"))
def repeat(text: str | bytes, count: int) -> str | bytes:
    """The text `count` times over. A count below one gives empty text."""
    check_length(len(text) * count)
    return text * count


@method(Example('root = [this.a.trim(), this.b.trim("*")]', '{"a":" x ","b":"**y*"}', '["x","y"]'))
def trim(text: str | bytes, cutset: str | None = None) -> str | bytes:
    """The text without white space, or the characters of `cutset`, at either end."""
    return like(text, to_text(text).strip(_SPACE if cutset is None else cutset))


@method(Example('root = this.tag.trim_prefix("v")', '{"tag":"v1.2"}', "1.2"))
def trim_prefix(text: str | bytes, prefix: str) -> str | bytes:
    """The text without `prefix`, if it starts with that."""
    return like(text, to_text(text).removeprefix(prefix))


@method(Example('root = this.file.trim_suffix(".csv")', '{"file":"may.csv"}', "may"))
def trim_suffix(text: str | bytes, suffix: str) -> str | bytes:
    """The text without `suffix`, if it ends with that."""
    return like(text, to_text(text).removesuffix(suffix))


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
    whole = to_text(text)
    if len(new) > len(old) and (len(whole) + 1) * (len(new) + 1) > MAX_LENGTH:
        check_length(len(whole) + whole.count(old) * (len(new) - len(old)))
    return like(text, whole.replace(old, new))


def _pairs(values: list[Value]) -> list[tuple[str, str]]:
    if len(values) % 2:
        raise MappingError(f"expected pairs of old and new text, found an array of {len(values)}")
    return list(zip(map(as_string, values[::2]), map(as_string, values[1::2]), strict=True))


@method(
    Example('root = this.price.replace_all_many([".", "", ",", "."])', '{"price":"1.299,50"}', "1299.50"),
    aliases=("replace_many",),
)
def replace_all_many(text: str | bytes, values: Annotated[list[tuple[str, str]], Prepare(list, _pairs)]) -> str | bytes:
    """`replace_all` for each pair of old and new text in `values`, one pair after another."""
    for old, new in values:
        text = replace_all(text, old, new)
    return text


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


@method(Example('root = ["/data/", "old/..", this.file].filepath_join()', '{"file":"may.csv"}', "/data/may.csv"))
def filepath_join(parts: list[Value]) -> str:
    """An array of strings as one path, with `.`, `..` and repeated slashes resolved."""
    path = "/".join(filter(None, map(as_string, parts)))
    # POSIX keeps two leading slashes, and Bento does not.
    return posixpath.normpath(path).replace("//", "/") if path else ""


@method(Example("root = this.path.filepath_split()", '{"path":"/data/may.csv"}', '["/data/","may.csv"]'))
def filepath_split(path: str) -> list[Value]:
    """A path's folder, up to and including the last slash, and its file name."""
    folder, slash, name = path.rpartition("/")
    return [folder + slash, name]
