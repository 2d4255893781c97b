"""Text with `${! expression }` in it. `${{! text }}` stands for the literal `${! text }`."""

import re
from typing import TYPE_CHECKING

from streamproc.bloblang.errors import blame
from streamproc.core import json
from streamproc.core.errors import Remark, TextError
from streamproc.core.fields import Parsed
from streamproc.core.message import Batch, Message
from streamproc.core.scope import Scope

if TYPE_CHECKING:
    from streamproc.bloblang.compiler import Compiled
    from streamproc.bloblang.mapping import Run
    from streamproc.bloblang.syntax import Node

_OPENING = re.compile(r"\$\{\{?!")


def _split(text: str) -> "list[str | Node]":
    parts: list[str | Node] = []
    done = 0
    while opening := _OPENING.search(text, done):
        parts.append(text[done : opening.start()])
        if opening[0] == "${!":
            from streamproc.bloblang.parser import parse_embedded

            node, done = parse_embedded(text, opening.start())
            parts.append(node)
        elif (end := text.find("}}", opening.end())) >= 0:
            parts.append("${!" + text[opening.end() : end] + "}")
            done = end + 2
        else:
            raise TextError(Remark('this "${{!" is never closed by "}}"', *opening.span()))
    return [part for part in [*parts, text[done:]] if part]


def _compile(text: str, parts: "list[str | Node]") -> "Compiled":
    from streamproc.bloblang import syntax
    from streamproc.bloblang.compiler import Compiled
    from streamproc.bloblang.program import Program, Source

    nodes = [syntax.Literal(0, 0, part) if isinstance(part, str) else part for part in parts]
    statement = syntax.Assign(0, len(text), (), syntax.Template(0, len(text), nodes))
    return Compiled(Program(Source(text), [statement]), has_root=False)


class Interpolation(Parsed):
    constant: str | None
    """The text, if it holds no expression."""

    def __init__(self, source: str) -> None:
        self.source = source
        parts = _split(source)
        texts = [part for part in parts if isinstance(part, str)]
        self.constant = "".join(texts) if len(texts) == len(parts) else None
        self._compiled = _compile(source, parts) if self.constant is None else None
        if self._compiled:
            self.warnings, self.calls = self._compiled.warnings, self._compiled.calls
            self.keeps_state = self._compiled.keeps_state

    def bind(self, scope: Scope) -> "BoundInterpolation":
        if compiled := self._compiled:
            return BoundInterpolation(compiled.link(compiled.for_message, scope, {}), scope)
        return BoundInterpolation(lambda *_: (self.constant, scope.meta), scope)


class BoundInterpolation:
    """Called like a `BoundMapping`, and raises `MappingError` like one."""

    def __init__(self, run: "Run", scope: Scope) -> None:
        self._run = run
        self._blank = Message(b"", scope.meta)

    def text(self, message: Message | None = None, batch: Batch | None = None, index: int = 0) -> str:
        message = message or self._blank
        text: str = self._run(message, batch, index, message)[0]
        return text

    def data(self, message: Message | None = None, batch: Batch | None = None, index: int = 0) -> bytes:
        try:
            return json.to_bytes(self.text(message, batch, index))
        except UnicodeError as error:
            raise blame(error) from None
