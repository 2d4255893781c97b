import pytest

from tests.support.running import run


@pytest.mark.parametrize("chunk_size", [1, 2, 50])
def test_the_policy_forms_batches_and_the_end_flushes_the_last(chunk_size):
    result = run(
        f"input: {{batched: {{child: {{numbers: {{count: 7, chunk_size: {chunk_size}}}}}, policy: {{count: 3}}}}}}"
    )
    assert result.batches == [[1, 2, 3], [4, 5, 6], [7]]
    assert sorted(result.record.acked) == list(range(1, 8))


def test_processors_run_in_the_order_child_policy_input():
    result = run("""
        input:
          batched:
            child: {numbers: {count: 3}, processors: [{mapping: root = this * 10}]}
            policy: {count: 2, processors: [{archive: {format: json_array}}]}
          processors: [{mapping: root = this.sum()}]
    """)
    assert result.values == [30, 30]


def test_a_period_ends_a_batch_and_a_failure_reaches_the_child():
    result = run(
        """
        input:
          batched:
            child: {numbers: {count: 3, then_wait: true, failures: report}}
            policy: {period: 2s}
        output: {collect: {reject_if: this == 2}}
        """,
        stop_after=9,
    )
    assert (result.batches, result.times, result.record.nacked) == ([[1, 3]], [2, 2], [2])
