"""How far a partition can be committed."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(slots=True)
class Span:
    """Records that were read together."""

    offsets: Sequence[int]
    """A `range`, unless compaction or transactions left gaps."""
    end: int
    settled: bool = False
    failed: bool = False


class Progress:
    """The spans of one partition that are on their way, in the order in which they were read."""

    def __init__(self, start: int) -> None:
        # Kafka commits the next offset to read, not the last one handled.
        self.safe = start
        """Every record that was read before this offset is delivered."""
        self.unsettled = 0
        self._spans: deque[Span] = deque()

    def read(self, offsets: Sequence[int], end: int) -> Span:
        """Reading has reached `end`, and gave the records at `offsets`."""
        span = Span(offsets, end)
        self._spans.append(span)
        self.unsettled += 1
        return span

    def skip_to(self, end: int) -> None:
        """Reading has reached `end`, and found nothing to deliver on the way."""
        self.settle(self.read((), end))

    def settle(self, span: Span, first_failed: int | None = None) -> None:
        """All of `span` was delivered, or all before its record number `first_failed`."""
        self.unsettled -= 1
        if first_failed is not None:
            span.end, span.failed = span.offsets[first_failed], True
        span.offsets, span.settled = (), True
        spans = self._spans
        while spans and spans[0].settled:
            self.safe = spans[0].end
            if spans[0].failed:
                break
            spans.popleft()
        # One span that is held for long must not make those behind it pile up.
        while len(spans) > 1 and spans[-1].settled and spans[-2].settled:
            del spans[-1 if spans[-2].failed else -2]


def settle(spans: Iterable[tuple[int, Progress, Span]], failures: Iterable[int]) -> None:
    """Settle a chunk. Each of its spans comes with the index in the chunk at which it begins."""
    failed = sorted(failures)
    for first, progress, span in spans:
        at = bisect_left(failed, first)
        within = at < len(failed) and failed[at] < first + len(span.offsets)
        progress.settle(span, failed[at] - first if within else None)
