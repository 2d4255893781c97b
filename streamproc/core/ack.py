"""How the fate of messages travels back to where they came from."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from streamproc.core.patience import NONE, Patience

Failures: TypeAlias = dict[int, Exception]
"""The messages that were not delivered, by position, each with its reason."""


class Ack:
    """The acknowledgement of one chunk, shared by every chunk derived from it.

    Each of those chunks is one hold. When the last is released, `on_settled` learns which of the original
    messages failed; all the others were delivered, or dropped on purpose.
    """

    __slots__ = ("_failures", "_holds", "_on_settled", "patience")

    def __init__(self, on_settled: Callable[[Failures], object] | None = None, *, patience: Patience = NONE) -> None:
        self._on_settled = on_settled
        self._holds = 1
        self._failures: Failures = {}
        self.patience = patience

    def hold(self) -> None:
        self._holds += 1

    def fail(self, positions: Iterable[int], error: Exception) -> None:
        self._failures.update(dict.fromkeys(positions, error))

    def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            failures, self._failures = self._failures, {}
            self.settled(failures)

    def settled(self, failures: Failures) -> None:
        if self._on_settled:
            self._on_settled(failures)

    def narrow(self, positions: Sequence[int]) -> None:
        """Said by a holder that has only these messages, so that copies of the others can go if it is the last."""

    def forget(self) -> None:
        """Promise that no message will be rejected, so that copies kept for a replay can go."""


class JoinedAck(Ack):
    """The acknowledgement of messages that were regrouped, perhaps out of several chunks.

    Position `i` stands for `sources[i]`: some positions of an earlier acknowledgement. It takes over one
    hold on each of `parents`.
    """

    __slots__ = ("_parents", "_sources")

    def __init__(self, parents: Sequence[Ack], sources: Sequence[tuple[Ack, Sequence[int]]]) -> None:
        asked = {parent.patience for parent in parents}
        super().__init__(patience=asked.pop() if len(asked) == 1 else NONE)
        self._parents = parents
        self._sources = sources

    def settled(self, failures: Failures) -> None:
        for position, error in failures.items():
            parent, positions = self._sources[position]
            parent.fail(positions, error)
        for parent in self._parents:
            parent.release()

    def forget(self) -> None:
        for parent in self._parents:
            parent.forget()
