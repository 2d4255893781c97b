from collections.abc import Iterable

from streamproc.core.sink import Sink
from streamproc.engine.scheduling.runner import run_on_schedule
from streamproc.engine.scheduling.settings import Scheduled
from streamproc.plugin import Context, Input, Problem


class ScheduledInput(Scheduled, Input, name="scheduled"):
    """At each tick, open another input afresh and read it to its end.

    Runs never overlap. Messages carry the metadata `schedule_time`, `schedule_window_start`, `schedule_window_end`
    and `schedule_run_id`, which the child's own fields can read too.
    """

    input: Input
    """The input of each run."""

    @property
    def ends(self) -> bool:
        return bool(self.max_runs) or super().ends

    def problems(self) -> Iterable[Problem]:
        yield from super().problems()
        if self.catch_up != "none" and not self.label:
            yield Problem("catch_up needs a label to save the position under", "catch_up", "add one beside scheduled")
        if not self.input.for_one_run().ends:
            message = f"this {self.input.name} input never ends, so neither does the first run"
            yield Problem(message, "input", "wrap it in read_until, with an idle_timeout", warning=True)

    async def run(self, context: Context, sink: Sink) -> None:
        await run_on_schedule(self, self.input.for_one_run(), context, sink)
