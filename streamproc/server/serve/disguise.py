"""Keeping variables and secrets out of the metrics, which anyone may read."""

import re
from collections.abc import Iterable, Iterator, Mapping

from streamproc.config.nodes import Node, Scalar
from streamproc.config.variables import expand
from streamproc.server.serve.tree import scalars

MASK = "********"
SHORTEST = 8
"""A shorter value is not searched for in other text, where it would be found by chance."""

_SHOWN_IN_METRICS = {"label", "metric", "topics"}
_ENV_CALL = re.compile(r'\benv\(\s*(?:name:\s*)?"(\w+)"')


class Disguise:
    """Puts each variable's name where its value would be, so that series which differ in it stay apart."""

    def __init__(self, roots: Iterable[Node | None], secrets: Iterable[str], environment: Mapping[str, str]) -> None:
        self._wholes: dict[str, str] = {}
        self._parts = {secret: MASK for secret in secrets if len(secret) >= SHORTEST}
        for path, scalar, _ in (each for root in roots for each in scalars(root)):
            variables = dict(_variables_in(scalar, environment))
            self._parts |= {value: name for value, name in variables.items() if len(value) >= SHORTEST}
            if variables and not _SHOWN_IN_METRICS.isdisjoint(path) and path[-1] != "value":
                self._wholes |= {scalar.text: scalar.typed} | variables
        longest_first = sorted(self._parts, key=len, reverse=True)
        self._any_part = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def name(self, text: str) -> str:
        """Nothing is sought inside a name, where a value such as `received` would spoil those of the usual metrics."""
        return self._wholes.get(text, text)

    def value(self, text: str) -> str:
        return self._wholes.get(text) or self._any_part.sub(lambda found: self._parts[found[0]], text)


def _variables_in(scalar: Scalar, environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each value that came from the environment and not from a default, with its reference."""
    references = [scalar.typed[start:end] for start, end, _ in scalar.expansion.replaced]
    for reference in references + [f"${{{name}}}" for name in _ENV_CALL.findall(scalar.text)]:
        if (value := expand(reference, environment).text) != expand(reference, {}).text:
            yield value, reference.partition(":")[0].removesuffix("}") + "}"
