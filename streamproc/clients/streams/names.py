"""The `name` of a stream, which messages can fill in."""

import re
from collections.abc import Callable

from streamproc.core.errors import Remark, TextError
from streamproc.core.fields import Parsed
from streamproc.plugin import Batch, Context, Interpolation, Message, to_text
from streamproc.store.streams import normalised

_SPECIAL = re.compile(r"\$\{!|\{([^{}]+)\}|[{}]")

Namer = Callable[[Message, Batch, int], str]


class StreamName(Parsed):
    """Text with `${! }` expressions and `{field}` references."""

    def __init__(self, source: str) -> None:
        self.source = source
        # Compiled whole first, so that a mistake in an expression is reported at its place in the name.
        whole = Interpolation(source)
        self.warnings, self.calls = whole.warnings, whole.calls
        self._parts: list[Interpolation | str] = []
        """Text and expressions, and between them the paths of fields."""
        done = position = 0
        while special := _SPECIAL.search(source, position):
            if special[0] == "${!":
                from streamproc.bloblang.parser import parse_embedded

                position = parse_embedded(source, special.start())[1]
            elif special[1]:
                self._parts += Interpolation(source[done : special.start()]), special[1].strip()
                done = position = special.end()
            else:
                raise TextError(Remark("a brace must enclose the name of a field", *special.span(), "write {service}"))
        self._parts.append(Interpolation(source[done:]) if done else whole)
        self.constant = None if done or whole.constant is None else normalised(whole.constant)

    def bind(self, context: Context) -> Namer:
        """A function that gives the normalised name for a message, or raises `ValueError` or `MappingError`."""
        parts = [
            _field(part) if isinstance(part, str) else part.bind(context).text
            for part in self._parts
            if isinstance(part, str) or part.source
        ]
        return lambda message, batch, index: normalised("".join([part(message, batch, index) for part in parts]))


def _field(path: str) -> Namer:
    def text(message: Message, batch: Batch, index: int) -> str:
        value = field_of(message.value, path)
        if value is None:
            raise ValueError(f'the field "{path}" is missing or null')
        if isinstance(value, dict | list):
            raise ValueError(f'the field "{path}" is an object or an array')
        return to_text(value)

    return text


def field_of(value: object, path: str) -> object:
    """The field with that very name, or else the nested one that the dots lead to; None if there is neither."""
    if isinstance(value, dict) and path in value:
        return value[path]
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value
