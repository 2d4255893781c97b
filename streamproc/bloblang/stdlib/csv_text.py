"""CSV inside a value."""

import re
from collections.abc import Iterator
from typing import Annotated

from streamproc.bloblang.errors import MappingError
from streamproc.bloblang.library import Example, Prepare, method
from streamproc.core import json
from streamproc.core.values import Value


def _delimiter(text: str) -> str:
    if len(text) != 1 or text in '"\r\n':
        raise MappingError("the delimiter must be one character, and neither a quote nor a line break")
    return text


def _fault(text: str, offset: int, cause: str) -> MappingError:
    line = text.count("\n", 0, offset) + 1
    return MappingError(f"line {line} of the CSV: {cause}")


def _records(text: str, delimiter: str, lazy_quotes: bool) -> Iterator[tuple[int, list[str]]]:
    """Each record with its offset. Python's `csv` reads stray quotes unlike Bento."""
    stop = re.escape(delimiter) + r"\n"
    if lazy_quotes:
        field = re.compile(rf'(?:"((?:[^"]++|""|"(?=[^{stop}]))*+)"?|([^{stop}]*+))([{stop}]|\Z)')
    else:
        field = re.compile(rf'(?:"((?:[^"]++|"")*+)"|([^"{stop}]*+))([{stop}]|\Z)')
    at = 0
    while at < len(text):
        start, fields, end = at, [], delimiter
        while end == delimiter:
            if not (match := field.match(text, at)):
                raise _fault(text, at, "a quote is stray or never closed; double it, or set lazy_quotes: true")
            quoted, bare, end = match.groups()
            fields.append(bare if quoted is None else quoted.replace('""', '"'))
            at = match.end()
        if text[start] != "\n":
            yield start, fields


@method(
    Example("root = this.table.parse_csv()", '{"table":"id,name\\n1,Ada"}', '[{"id":"1","name":"Ada"}]'),
    Example('root = this.table.parse_csv(false, ";")', '{"table":"1;Ada"}', '[["1","Ada"]]'),
)
def parse_csv(
    text: str,
    parse_header_row: bool = True,
    delimiter: Annotated[str, Prepare(str, _delimiter)] = ",",
    lazy_quotes: bool = False,
) -> list[Value]:
    """The rows of CSV text: objects keyed by the first row, or arrays without `parse_header_row`.

    `lazy_quotes` allows a quote in an unquoted field, and one that is not doubled in a quoted field.
    """
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\r")
    rows: list[list[str]] = []
    for offset, fields in _records(text, delimiter, lazy_quotes):
        if not rows and parse_header_row:
            _check_header(fields, delimiter)
        if rows and len(fields) != len(rows[0]):
            remedy = "check the delimiter, and remove any title above the table"
            raise _fault(text, offset, f"{len(fields)} field(s), where the first row has {len(rows[0])}; {remedy}")
        rows.append(fields)
    if not rows:
        raise MappingError("the CSV has no rows")
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]] if parse_header_row else rows


def _check_header(names: list[str], delimiter: str) -> None:
    """Refuse a header that shows the whole table to be misread."""
    if any("\r" in name or "\0" in name for name in names):
        raise MappingError("the CSV must be UTF-8, with lines that end in LF or CRLF")
    if len(names) == 1 and delimiter == "," and (other := re.search(r"[;\t|]", names[0])):
        quoted = json.encode(other[0]).decode()
        raise MappingError(f"the fields of the CSV seem to be separated by {quoted}; set delimiter: {quoted}")
