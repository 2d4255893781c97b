from streamproc.core.context import Context
from tests.support.running import load, on_virtual_time, problems
from tests.support.virtual_time import VirtualClock


def turns(fields, sizes):
    [limit] = load(f"rate_limit_resources: [{{label: a, local: {fields}}}]").config.rate_limit_resources

    async def take():
        clock, times = VirtualClock(), []
        async with limit.open(Context(clock=clock)) as limiter:
            for size in sizes:
                await limiter.wait(size)
                times.append(round(clock.elapsed(), 6))
        return times

    return on_virtual_time(take())


def test_count_per_interval():
    assert turns("{count: 2, interval: 10s}", [0] * 5) == [0, 0, 10, 10, 20]


def test_oversized_message_takes_an_interval_to_itself():
    assert turns("{count: 0, byte_size: 10}", [4, 4, 50, 1]) == [0, 0, 1, 2]


def test_needs_a_label():
    assert "a resource needs a label" in problems("rate_limit_resources: [{local: {}}]")
