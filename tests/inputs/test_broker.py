from tests.support.running import run


def test_reads_all_inputs_at_once_each_through_its_own_processors():
    result = run("""
        input:
          broker:
            inputs:
              - generate: {mapping: root = counter(), interval: 2s, count: 2}
              - generate: {mapping: root = counter(), interval: 3s, count: 2}
                processors: [{mapping: root = this * 10}]
          processors: [{mapping: root = this + 1}]
    """)
    assert (result.values, result.seconds) == ([2, 11, 3, 21], 3)


def test_copies():
    result = run("input: {broker: {copies: 3, inputs: [{generate: {mapping: root = 1, count: 1}}]}}")
    assert result.values == [1, 1, 1]


def test_input_that_ends_early_does_not_cut_a_batch_short():
    result = run("""
        input:
          broker:
            inputs:
              - numbers: {count: 2}
              - generate: {mapping: root = 0, interval: 1m, count: 2}
            batching: {count: 10}
    """)
    assert [sorted(batch) for batch in result.batches] == [[0, 0, 1, 2]]
    assert result.record.events[-1] == "close with 2 acknowledged"


def test_one_fatal_input_ends_the_run():
    config = "input: {broker: {inputs: [{numbers: {then_wait: true}}, {file: {paths: [absent.txt]}}]}}"
    assert "absent.txt" in run(config, fails=True).error


def test_what_was_read_is_delivered_before_a_failed_input_ends_the_run():
    inputs = "[{numbers: {count: 2, then_wait: true}}, {generate: {mapping: 'root = throw(\"no\")'}}]"
    result = run(f"input: {{broker: {{inputs: {inputs}, batching: {{count: 10}}}}}}", fails=True)
    assert result.values == result.record.acked == [1, 2]
