"""How functions and methods are declared and found.

Each is a plain Python function. Its docstring is its documentation, a trailing underscore in a name is
dropped, and a method's first parameter is the value that it is called on:

    @method(Example('root = this.file.has_suffix(".csv")', '{"file":"a.csv"}', "true"))
    def has_suffix(text: str, value: str) -> bool: ...

Arguments are checked and converted as their annotations say, at compile time where they are constant:

    str, bytes         either of them, or a timestamp
    int, float         any number; `int | float` leaves it as it is
    bool               a boolean or a number
    list, dict         an array, an object
    A | B              whichever fits, else converted to the first that can be; None marks a default only
    Value              anything, with `deleted()` and nothing as null; `Outcome` keeps them apart
    Query              the argument as a function of the value that `this`, or its lambda, is to see
    Lazy               the argument as a function of nothing, evaluated only when called
    Annotated[T, Prepare(str, make)]    a `str`, passed through `make`, as for a regular expression

Keyword-only parameters are supplied by name: `message`, `batch`, `index`, `new_meta` (the metadata as
assigned so far), `scope`, and `state` (a dict that belongs to one call in one bound mapping).
The return annotation is trusted. Any exception becomes a `MappingError` that names the call.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar, Unpack

from streamproc.bloblang.signatures import Lazy, Prepare, Query, Signature, read_signature

__all__ = ["Example", "Lazy", "Prepare", "Query", "State", "function", "method"]

Kind: TypeAlias = Literal["function", "method"]
State: TypeAlias = dict[str, Any]
F = TypeVar("F", bound=Callable[..., Any])

_STDLIB = "streamproc.bloblang.stdlib."
INDEX = Path(__file__).with_name("stdlib") / "index.json"


class Example(NamedTuple):
    mapping: str
    input: str = "{}"
    output: str | None = None
    """The payload that results, or None where it differs from run to run."""


class Extra(NamedTuple):
    """An optional dependency: `pip install streamproc[name]` provides `module`."""

    name: str
    module: str


class Options(TypedDict, total=False):
    aliases: tuple[str, ...]
    deprecated: str
    """What to use instead."""
    extra: Extra
    pure: bool
    """The result depends on the arguments alone, so a call with constant ones is made at compile time."""
    rescue: str
    """The parameter whose value is the result when the call, or what it is called on, fails."""
    inline: bool
    """The compiler writes the code, because the call decides how or whether its operands are evaluated."""


@dataclass(frozen=True, eq=False)
class Declaration:
    kind: Kind
    implementation: Callable[..., Any]
    examples: tuple[Example, ...]
    options: Options

    @property
    def name(self) -> str:
        return self.implementation.__name__.removesuffix("_")

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.options.get("aliases", ())

    @property
    def doc(self) -> str:
        return self.implementation.__doc__ or ""

    @property
    def topic(self) -> str:
        """The module under `stdlib`; empty for a plugin's."""
        module = self.implementation.__module__
        return module.removeprefix(_STDLIB) if module.startswith(_STDLIB) else ""

    @cached_property
    def signature(self) -> Signature:
        return read_signature(self.implementation, has_receiver=self.kind == "method")


_declared: dict[tuple[Kind, str], Declaration] = {}


@cache
def _topics() -> dict[str, str]:
    topics: dict[str, str] = json.loads(INDEX.read_bytes())
    return topics


def _declare(kind: Kind, examples: tuple[Example, ...], options: Options) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        declaration = Declaration(kind, implementation, examples, options)
        for name in declaration.names:
            if (kind, name) in _declared or (not declaration.topic and f"{kind} {name}" in _topics()):
                raise ValueError(f'there is already a Bloblang {kind} named "{name}"')
        _declared.update({(kind, name): declaration for name in declaration.names})
        return implementation

    return register


def function(*examples: Example, **options: Unpack[Options]) -> Callable[[F], F]:
    return _declare("function", examples, options)


def method(*examples: Example, **options: Unpack[Options]) -> Callable[[F], F]:
    return _declare("method", examples, options)


def declarations() -> list[Declaration]:
    """All of them, which imports every topic."""
    for path in sorted(INDEX.parent.glob("[a-z]*.py")):
        import_module(_STDLIB + path.stem)
    return list(dict.fromkeys(_declared.values()))


def find(kind: Kind, name: str) -> Declaration | None:
    if topic := _topics().get(f"{kind} {name}"):
        import_module(_STDLIB + topic)
    if (kind, name) not in _declared:
        declarations()
    return _declared.get((kind, name))
