"""Cache resources."""

from streamproc.bloblang.errors import MappingError
from streamproc.bloblang.library import Example, function
from streamproc.core.cache import KEY_MISSING, KEY_TAKEN
from streamproc.core.scope import Scope


@function(
    Example('root.name = cache_get("users", this.id).string().catch("unknown")', '{"id":"7"}', '{"name":"unknown"}'),
    stateful=True,
)
def cache_get(resource: str, key: str, *, scope: Scope) -> bytes:
    """The value of a key in the cache with the label `resource`. Fails if there is none."""
    value = scope.cache(resource).get(key)
    if value is None:
        raise MappingError(KEY_MISSING)
    return value


@function(
    Example('root.saved = (cache_set("users", this.id, "Ada") == null).catch(false)', '{"id":"7"}'), stateful=True
)
def cache_set(resource: str, key: str, value: bytes, *, scope: Scope) -> None:
    """Set a key in a cache."""
    scope.cache(resource).set(key, value)


@function(
    Example('root.is_new = (cache_add("seen", this.id, "yes") == null).catch(false)', '{"id":"7"}'), stateful=True
)
def cache_add(resource: str, key: str, value: bytes, *, scope: Scope) -> None:
    """Set a key in a cache. Fails if it is set already."""
    if not scope.cache(resource).add(key, value):
        raise MappingError(KEY_TAKEN)


@function(Example('root.removed = (cache_delete("users", this.id) == null).catch(false)', '{"id":"7"}'), stateful=True)
def cache_delete(resource: str, key: str, *, scope: Scope) -> None:
    """Remove a key from a cache, if it is there."""
    scope.cache(resource).delete(key)
