"""What components report their numbers to. This base keeps nothing; `server.registry` has the one that does."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["counter", "gauge", "timing"]
Labels: TypeAlias = Mapping[str, str]

NO_LABELS: Labels = MappingProxyType({})


class Series:
    """One name with one set of labels."""

    __slots__ = ()

    def record(self, value: float = 1, times: int = 1) -> None:
        """A counter grows by `value`, a gauge becomes it, and a timing observes that many nanoseconds."""


NOWHERE = Series()


class Reading(NamedTuple):
    """The value of a gauge at the moment of a scrape."""

    name: str
    value: float
    labels: Labels = NO_LABELS


class Metrics:
    enabled = False
    """If not, what is recorded goes nowhere, and nothing need be measured."""

    def labelled(self, **labels: str) -> "Metrics":
        """The metrics of one component or stream."""
        return self

    def series(self, kind: Kind, name: str, labels: Labels = NO_LABELS) -> Series:
        """The same series for the same arguments, so that a component that is opened again counts on."""
        return NOWHERE

    def counter(self, name: str) -> Series:
        return self.series("counter", name)

    def sampling(self, read: Callable[[], Iterable[Reading]]) -> AbstractContextManager[None]:
        """Call `read` at each scrape, for as long as the block lasts."""
        return nullcontext()
