"""What the compiler knows at a point in a mapping."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from streamproc.bloblang.code import Code, Operand
from streamproc.bloblang.program import Program, Source
from streamproc.bloblang.projection import Keys, Projection
from streamproc.bloblang.syntax import Node
from streamproc.core.errors import Remark, TextError

MAX_NESTING = 80


class Mode(Enum):
    MAP = auto()
    """`root` starts as nothing."""
    ONTO = auto()
    """`root` starts as another message's value."""
    MUTATE = auto()
    """`root` starts as `this`, which shows each field that is assigned."""


class Unit:
    """One compilation of a program."""

    def __init__(self, program: Program, projection: Projection | None = None) -> None:
        self.program = program
        self.projection = projection
        """If given, `this` is its struct."""
        self.code = Code()
        self.map_names = {name: self.code.name("map") for name in program.maps}
        self.problems: list[Remark] = list(program.problems)
        self.warnings: list[Remark] = []
        self.states: dict[str, int] = {}
        """For each name that holds a call's state, which call it is in any compilation of this program."""
        self.reads: set[Keys] = set()
        """The paths of `this` that are read; the empty one for all of it."""
        self.calls: set[str] = set()
        self.keeps_state = False
        self.uses_message = False
        """Whether more of the message than `this` is read or written."""
        self.depth = 0


@dataclass
class Frame:
    """One generated function: the mapping itself or a named map."""

    source: Source
    mode: Mode = Mode.MAP
    named: bool = False
    has_root: bool = True
    variables: dict[str, str] = field(default_factory=dict)
    uses_root: bool = False
    root_escaped: bool = False
    """Set when an expression takes hold of `root`, whose objects may then no longer be changed in place."""
    written: set[str | None] = field(default_factory=set)
    """The top-level keys that may have been assigned so far; None for one that cannot be told."""
    wrote_meta: bool = False


class Context(NamedTuple):
    unit: Unit
    frame: Frame
    values: tuple[Operand, ...] = ()
    """What `this` stands for, innermost last. Below them all is the message's document."""
    names: tuple[tuple[str, Operand], ...] = ()
    message: str = "message"
    position: str = "index"

    @property
    def code(self) -> Code:
        return self.unit.code

    def seeing(self, value: Operand) -> "Context":
        # `this` is never a constant, or a case such as `this > 1` would be taken for a literal to compare with.
        return self._replace(values=(*self.values, Operand(self.code.hold(value), value.classes, value.absent)))

    def quote(self, node: Node) -> str:
        """Code for the text of `node`, to name it in an error."""
        return self.code.refer(self.frame.source.quote(node.start, node.end))

    def report(self, message: str, at: Node, hint: str = "") -> Operand:
        """Note a problem, and give a stand-in so that the search for others goes on."""
        self.unit.problems.append(self.frame.source.remark(message, at, hint))
        return Operand("UNSET")

    def descend(self, node: Node) -> None:
        self.unit.depth += 1
        if self.unit.depth > MAX_NESTING:
            message = f"the mapping is nested or chained more than {MAX_NESTING} levels deep"
            raise TextError(self.frame.source.remark(message, node, "move a part of it into a variable"))
