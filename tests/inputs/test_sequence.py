from tests.support.running import run

SEQUENCE = """
    input:
      sequence:
        inputs:
          - generate: {mapping: root = counter(), interval: 1m, count: 2}
          - generate: {mapping: root = 10 * counter(), interval: 1s, count: 2}
"""


def test_reads_each_input_to_its_end_in_order():
    assert run(SEQUENCE).values == [1, 2, 10, 20]


def test_stop_does_not_begin_the_next_input():
    assert run(SEQUENCE, stop_after=30).values == [1]


def test_batch_is_flushed_so_that_an_input_can_close():
    result = run("""
        input:
          broker:
            batching: {count: 100}
            inputs:
              - sequence: {inputs: [{numbers: {count: 2}}, {generate: {mapping: root = 3, count: 1}}]}
    """)
    assert (result.batches, result.record.acked) == ([[1, 2], [3]], [1, 2])


def test_input_is_acknowledged_and_closed_before_the_next_opens():
    result = run("""
        input: {sequence: {inputs: [{read_until: {max_messages: 3, input: {numbers: {}}}}, {numbers: {count: 6}}]}}
        output: {collect: {delay: 1s, max_in_flight: 4}}
    """)
    assert result.record.events == ["open", "close with 3 acknowledged", "open", "close with 6 acknowledged"]
