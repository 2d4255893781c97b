import pytest

from tests.support.running import problems, run

WAITS = "{sleep: {duration: '${! 5 - this }s'}}"


def through(processors, input="{count: 4}", **options):
    return run(f"{{input: {{numbers: {input}}}, pipeline: {{processors: {processors}}}}}", **options)


def test_results_leave_as_they_finish():
    result = through(f"[{{unordered: {{processors: [{WAITS}]}}}}]")
    assert (result.values, result.times) == ([4, 3, 2, 1], [1, 2, 3, 4])
    assert sorted(result.record.acked) == [1, 2, 3, 4]


def test_max_in_flight_bounds_the_batches_under_way():
    result = through("[{unordered: {max_in_flight: 2, processors: [{sleep: {duration: 1s}}]}}]", "{count: 5}")
    assert result.times == [1, 1, 2, 2, 3]


def test_a_batch_stays_whole():
    result = through(f"[{{unordered: {{processors: [{WAITS}]}}}}]", "{count: 4, batch_size: 2}")
    assert result.batches == [[3, 4], [1, 2]]


def test_a_flush_waits_for_what_is_under_way():
    result = through(f"[{{unordered: {{processors: [{WAITS}]}}}}, {{summarize: {{aggregate: {{sum: sum(this)}}}}}}]")
    assert result.values == [{"sum": 10}]


def test_a_stop_delivers_what_is_under_way():
    result = through(f"[{{unordered: {{processors: [{WAITS}]}}}}]", "{count: 4, then_wait: true}", stop_after=0.5)
    assert sorted(result.values) == sorted(result.record.acked) == [1, 2, 3, 4]


def test_a_rejection_goes_back_for_that_message_alone():
    result = run("""
        input: {numbers: {count: 4, failures: report}}
        pipeline:
          processors:
            - unordered:
                processors: [{sleep: {duration: 1s}}, {mapping: 'root = if this == 3 { throw("no") }'}]
        error_handling: {strategy: reject}
        """)
    assert (sorted(result.values), result.record.nacked) == ([1, 2, 4], [3])


def test_inside_another_processor_waits_overlap_and_order_is_kept():
    result = through(
        "[{try: [{unordered: {processors: [{sleep: {duration: 1ms}}]}}]}]", "{count: 400, chunk_size: 400}"
    )
    assert result.values == list(range(1, 401))
    assert result.seconds < 0.05


@pytest.mark.parametrize("child", ["{sort: {by: this}}", "{summarize: {aggregate: {n: count()}}}"])
def test_what_holds_messages_cannot_stand_inside(child):
    assert "cannot stand inside unordered" in problems(
        f"pipeline: {{processors: [unordered: {{processors: [{child}]}}]}}"
    )
