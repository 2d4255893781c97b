import asyncio

from tests.support.running import Record, Run, on_virtual_time, problems
from tests.support.virtual_time import VirtualClock

PUBLISHER = "input: {numbers: {count: 6}}\noutput: {inproc: events}"
ALL = [1, 2, 3, 4, 5, 6]


def together(*configs, stop_after=100, delays=None):
    """Run pipelines in one event loop, and stop them all at once. The result has what all of them recorded."""
    runs, record = [Run.of(config, VirtualClock()) for config in configs], Record()

    async def one(run, delay):
        run.record = record
        await asyncio.sleep(delay)
        await run.finish(stop_after - delay)

    async def every():
        await asyncio.gather(*map(one, runs, delays or [0] * len(runs)))

    on_virtual_time(every())
    return runs[-1]


def test_every_subscriber_gets_every_message_and_the_publisher_waits_for_the_slowest():
    result = together(
        "input: {inproc: events}\noutput: {collect: {into: a}}",
        "input: {inproc: events}\noutput: {collect: {into: b, delay: 1s}}",
        "input: {inproc: other}",
        PUBLISHER,
    )
    assert result.values_in("a") == result.values_in("b") == result.record.acked == ALL
    assert (result.values, result.seconds) == ([], 6)


def test_a_publisher_waits_for_its_first_subscriber():
    result = together("input: {inproc: events}", PUBLISHER, delays=[5, 0])
    assert (result.values, result.seconds) == (ALL, 5)
    assert "waiting for an input to subscribe" in result.log


def test_a_rejection_reaches_a_source_that_wants_it():
    result = together(
        "input: {inproc: events}\noutput: {collect: {reject_if: this == 2}}",
        PUBLISHER.replace("count: 6", "count: 3, failures: report"),
    )
    assert (result.record.acked, result.record.nacked) == ([1, 3], [2])


def test_one_subscribers_replay_is_not_seen_by_another():
    result = together(
        "input: {inproc: events}\noutput: {collect: {into: a}}",
        """input: {inproc: events}\noutput: {collect: {reject_if: 'this == 2 && count("n") < 3'}}""",
        PUBLISHER,
    )
    assert result.values_in("a") == sorted(result.values) == ALL


def test_what_one_subscriber_leaves_goes_to_the_next():
    result = together(
        "input: {read_until: {max_messages: 2, input: {inproc: events}}}\noutput: {collect: {into: a}}",
        "input: {inproc: events}",
        PUBLISHER,
        delays=[0, 5, 0],
    )
    assert (result.values_in("a"), result.values, result.record.acked) == ([1, 2], [3, 4, 5, 6], ALL)


def test_the_end_of_a_publisher_flushes_a_subscribers_batch():
    result = together("input: {broker: {inputs: [{inproc: events}], batching: {count: 4}}}", PUBLISHER)
    assert (result.batches, result.seconds) == ([[1, 2, 3, 4], [5, 6]], 0)


def test_stopping_all_pipelines_at_once_loses_nothing():
    result = together(
        "input: {inproc: later}\noutput: {collect: {delay: 1s}}",
        "input: {inproc: events}\nbuffer: {memory: {}}\noutput: {inproc: later}",
        PUBLISHER,
        stop_after=0.5,
    )
    assert result.values == result.record.acked == ALL


def test_a_config_that_subscribes_to_itself_is_refused():
    assert 'both reads and writes the inproc "a"' in problems("input: {inproc: a}\noutput: {fallback: [{inproc: a}]}")
    assert problems("input: {inproc: a}\noutput: {inproc: b}") == ""
    assert "needs a name" in problems("input: {inproc: ''}")
