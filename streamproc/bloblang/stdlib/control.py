"""Deleting, failing, recovering, and choosing where an expression looks."""

from streamproc.bloblang.errors import MappingError
from streamproc.bloblang.library import Example, Lazy, Query, function, method
from streamproc.core.values import Value


@function(Example("root = this\nroot.pin = deleted()", '{"pin":1,"user":"ada"}', '{"user":"ada"}'), inline=True)
def deleted() -> None:
    """Removes what it is assigned to: a field, an element, a piece of metadata or the whole message."""


@function(Example("root.a = 1\nroot.a = nothing()", "{}", '{"a":1}'), inline=True)
def nothing() -> None:
    """Skips the assignment, as an `if` without a matching branch does."""


@function(Example('let rate = 2\nroot = var("rate")', "{}", "2"), inline=True)
def var(name: str) -> None:
    """The value of a variable, like `$name`, where the name may be computed."""


@function(Example('root = throw("out of stock").catch(why -> why)', "{}", "out of stock"))
def throw(why: str) -> Value:
    """Fails with the given text."""
    raise MappingError(why, "")


@method(Example("root = this.price.number().catch(0)", '{"price":"free"}', "0"), inline=True)
def catch(value: Lazy, fallback: Query) -> None:
    """The value, or `fallback` if computing it fails. In `fallback`, `this` is the error's text."""


@method(Example('root = this.city.or("unknown")', "{}", "unknown"), inline=True)
def or_(value: Lazy, fallback: Lazy) -> None:
    """The value, or `fallback` if it is null or computing it fails."""


@method(Example("root = this.paid.not()", '{"paid":true}', "false"), inline=True)
def not_(value: bool) -> None:
    """The opposite of a boolean, like `!`."""


@method(Example("root = this.box.map(b -> b.w * b.h)", '{"box":{"w":2,"h":3}}', "6"), inline=True)
def map_(value: Value, query: Query) -> None:
    """The result of `query` on the value, like `.( )`."""


@method(Example('map twice { root = this * 2 }\nroot = this.n.apply("twice")', '{"n":4}', "8"), inline=True)
def apply(value: Value, mapping: str) -> None:
    """The result of a named map on the value. The map has its own `root` and variables."""


@method(Example('root = json("id").from(0)', '{"id":7}', "7"), inline=True)
def from_(value: Lazy, index: int) -> None:
    """Evaluates functions such as `json`, `content` and `metadata` on another message of the batch."""


@method(Example('root = json("id").from_all()', '{"id":7}', "[7]"), inline=True)
def from_all(value: Lazy) -> None:
    """An array with the result of `from` for each message of the batch."""
