"""Looking into objects, and making new ones from them."""

from collections.abc import Callable, Sequence
from typing import Annotated, TypeAlias

from streamproc.bloblang import paths
from streamproc.bloblang.library import Example, Prepare, method
from streamproc.bloblang.values import NOTHING
from streamproc.core.values import Value

Object: TypeAlias = dict[str, Value]
DottedPath: TypeAlias = Annotated[tuple[str, ...], Prepare(str, paths.split)]


@method(Example("root = this.get(this.pick)", '{"pick":"size.w","size":{"w":3}}', "3"))
def get(value: Value, path: DottedPath) -> Value:
    """What is at a dotted path, or null."""
    return paths.get(value, path)


@method(Example('root = [this.exists("a.b"), this.exists("a.c")]', '{"a":{"b":null}}', "[true,false]"))
def exists(value: Value, path: DottedPath) -> bool:
    """Whether there is anything at a dotted path, even null."""
    return paths.find(value, path) is not NOTHING


@method(Example("root = this.keys()", '{"b":1,"a":2}', '["a","b"]'))
def keys(fields: Object) -> list[str]:
    """The keys of an object, sorted."""
    return sorted(fields)


@method(Example("root = this.values().sort()", '{"b":1,"a":2}', "[1,2]"))
def values(fields: Object) -> list[Value]:
    """The values of an object, in no promised order."""
    return list(fields.values())


@method(Example("root = this.key_values()", '{"a":2}', '[{"key":"a","value":2}]'))
def key_values(fields: Object) -> list[Object]:
    """An object as an array of `key` and `value` pairs, in no promised order."""
    return [{"key": key, "value": value} for key, value in fields.items()]


def _concatenate(first: Value, second: Value) -> list[Value]:
    return [item for side in (first, second) for item in (side if type(side) is list else [side])]


def _combine(old: Value, new: Value, settle: Callable[[Value, Value], Value]) -> Value:
    if type(old) is not dict or type(new) is not dict:
        return settle(old, new)
    return old | {key: _combine(old[key], item, settle) if key in old else item for key, item in new.items()}


def _overlay(base: Object | list[Value], other: Value, settle: Callable[[Value, Value], Value]) -> Value:
    if isinstance(base, list):
        return _concatenate(base, other)
    return _combine(base, other, settle) if type(other) is dict else base


@method(Example('root = this.merge({"tag": "b", "n": 1})', '{"tag":"a"}', '{"n":1,"tag":["a","b"]}'))
def merge(base: Object | list[Value], with_: Value) -> Value:
    """Two objects as one, at every depth. Where both have a value, the result is an array of both."""
    return _overlay(base, with_, _concatenate)


@method(Example('root = this.assign({"tag": "b", "n": 1})', '{"tag":"a"}', '{"n":1,"tag":"b"}'))
def assign(base: Object | list[Value], with_: Value) -> Value:
    """Two objects as one, at every depth. Where both have a value, that of `with` wins."""
    return _overlay(base, with_, lambda old, new: new)


def _select(fields: Object, chosen: Sequence[tuple[str, ...]], keep: bool) -> Object:
    result = {} if keep else fields.copy()
    for key in dict.fromkeys(path[0] for path in chosen if path[0] in fields):
        rests = [path[1:] for path in chosen if path[0] == key]
        if all(rests) and type(fields[key]) is dict:
            result[key] = _select(fields[key], rests, keep)
        elif keep or all(rests):
            result[key] = fields[key]
        else:
            del result[key]
    return result


@method(
    Example(
        'root = this.with("id", "user.name")',
        '{"id":1,"x":2,"user":{"name":"a","pin":3}}',
        '{"id":1,"user":{"name":"a"}}',
    )
)
def with_(fields: Object, *wanted: DottedPath) -> Object:
    """The object with only the given dotted paths."""
    return _select(fields, wanted, keep=True)


@method(Example('root = this.without("user.pin")', '{"user":{"name":"a","pin":3}}', '{"user":{"name":"a"}}'))
def without(fields: Object, *unwanted: DottedPath) -> Object:
    """The object without the given dotted paths."""
    return _select(fields, unwanted, keep=False)
