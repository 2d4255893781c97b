"""Running a mapping over the bodies of a chunk, with no message objects."""

from collections.abc import Sequence

from streamproc.bloblang import BodiesLoop, MappingError
from streamproc.core.values import Value


def map_all(loop: BodiesLoop, bodies: Sequence[Value]) -> tuple[list[Value], list[int], dict[int, MappingError]]:
    """The results that are not deleted, the index of each, and the failures by index."""
    results: list[Value] = []
    sources: list[int] = []
    errors: dict[int, MappingError] = {}
    index = -1
    while failure := loop(bodies, index + 1, results, sources):
        index, error = failure
        errors[index] = error
    return results, sources, errors
