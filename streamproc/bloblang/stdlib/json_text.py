"""JSON inside a value."""

import re

import msgspec

from streamproc.bloblang.errors import MappingError
from streamproc.bloblang.library import Example, method
from streamproc.core import json
from streamproc.core.values import Value

_INDENTATION = re.compile(rb"(?<=\n) +")


@method(Example("root = this.body.parse_json().id", '{"body":"{\\"id\\":5}"}', "5"))
def parse_json(text: bytes, use_number: bool = False) -> Value:
    """The value that JSON text spells. Integers always stay exact, which is what `use_number` asks for."""
    try:
        return json.decode(text)
    except json.DECODE_ERRORS as error:
        raise MappingError(f"the text is not JSON: {error}") from None


@method(
    Example('root = this.format_json(" ")', '{"a":[1]}', '{\n "a": [\n  1\n ]\n}'),
    Example("root = this.format_json(no_indent: true)", '{"a": "<"}', '{"a":"\\u003c"}'),
)
def format_json(value: Value, indent: bytes = b"    ", no_indent: bool = False, escape_html: bool = True) -> bytes:
    """The value as JSON with sorted keys. `escape_html` writes `<`, `>` and `&` as escapes."""
    document = json.encode(value)
    if indent and not no_indent:
        document = _INDENTATION.sub(lambda spaces: indent * len(spaces[0]), msgspec.json.format(document, indent=1))
    for character in "\u2028\u2029" + "<>&" * escape_html:
        document = document.replace(character.encode(), b"\\u%04x" % ord(character))
    return document
