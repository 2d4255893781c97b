"""Inputs, processors and outputs that are named by label."""

import pytest

from tests.support.running import problems, run


def test_all_three_kinds_with_the_processors_beside_them():
    result = run("""
        input: {resource: source, processors: [{mapping: root = this + 1}]}
        pipeline: {processors: [{resource: outer}]}
        output: {resource: sink, processors: [{mapping: root = this + 2}]}
        input_resources: [{label: source, numbers: {count: 2}, processors: [{mapping: root = this * 10}]}]
        processor_resources: [{label: outer, resource: double}, {label: double, mapping: root = this * 2}]
        output_resources: [{label: sink, collect: {}, processors: [{mapping: root = this * 10}]}]
    """)
    assert result.values == [240, 440]
    assert result.record.events == ["open", "close with 2 acknowledged"]


def test_processor_has_one_state_wherever_it_is_named():
    result = run("""
        input: {numbers: {count: 2, chunk_size: 1}}
        pipeline: {processors: [{resource: next}, {resource: next}]}
        processor_resources: [{label: next, mapping: root = counter()}]
    """)
    assert result.values == [2, 4]


@pytest.mark.parametrize(
    "input",
    [
        "broker: {inputs: [{resource: a}, {resource: a}], batching: {count: 100}}",
        "broker: {inputs: [{resource: a}], copies: 3}",
        "sequence: {inputs: [{resource: a}, {resource: a}]}",
    ],
)
def test_input_named_twice_is_read_once(input):
    source = "{label: a, generate: {count: 3, interval: 1s, mapping: root = counter()}}"
    assert run(f"input: {{{input}}}\ninput_resources: [{source}]").values == [1, 2, 3]


def test_second_reader_takes_over_when_the_first_is_stopped():
    result = run("""
        input:
          broker:
            inputs:
              - read_until: {max_messages: 2, input: {resource: a}}
              - sequence: {inputs: [{generate: {count: 1, mapping: root = 0}}, {resource: a}]}
            batching: {count: 100}
        input_resources: [{label: a, numbers: {count: 6, interval: 1s}}]
    """)
    assert sorted(result.values) == [0, 1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "wrapper", ["scheduled: {every: 1m, max_runs: 3", "read_until: {max_messages: 3, restart_input: true"]
)
def test_input_is_opened_afresh_by_schedules_and_restarts(wrapper):
    source = "{label: a, generate: {count: 1, mapping: root = 7}}"
    assert run(f"input: {{{wrapper}, input: {{resource: a}}}}}}\ninput_resources: [{source}]").values == [7, 7, 7]


def test_writers_share_the_batches_of_an_output():
    result = run("""
        input: {numbers: {count: 6, chunk_size: 1}}
        output:
          switch: {cases: [{check: this % 2 == 0, output: {resource: o}}, {output: {resource: o}}]}
        output_resources: [{label: o, broker: {outputs: [{collect: {}}], batching: {count: 4}}}]
    """)
    assert result.batches == [[1, 2, 3, 4], [5, 6]]
    assert sorted(result.record.acked) == [1, 2, 3, 4, 5, 6]


def test_output_ends_only_with_its_last_writer():
    result = run("""
        input: {numbers: {count: 3}}
        output: {broker: {outputs: [{resource: o}, {resource: o}]}}
        output_resources: [{label: o, collect: {}, processors: [{sort: {by: this, descending: true}}]}]
    """)
    assert result.values == [3, 3, 2, 2, 1, 1]


def test_failure_of_an_output_reaches_a_fallback():
    result = run("""
        input: {numbers: {count: 3}}
        output: {fallback: [{resource: a}, {resource: b}]}
        output_resources: [{label: a, collect: {fail_if: this == 2}}, {label: b, collect: {into: rest}}]
    """)
    assert (result.values, result.values_in("rest")) == ([1, 3], [2])


def test_scheduled_output_reopens_a_resource():
    result = run("""
        input: {numbers: {count: 4, chunk_size: 1, interval: 40s}}
        output: {scheduled: {every: 1m, output: {resource: o}}}
        output_resources: [{label: o, collect: {}}]
    """)
    assert result.values == [1, 2, 3, 4]


def test_stuck_output_does_not_outlast_the_shutdown_timeout():
    config = """
        input: {numbers: {}}
        output: {resource: o}
        output_resources: [{label: o, collect: {delay: 1h, max_in_flight: 2}}]
    """
    result = run(config, stop_after=1, fails=True)
    assert (result.seconds, result.record.acked) == (21, [])


def test_output_that_cannot_open_fails_the_run():
    config = """
        input: {numbers: {}}
        output: {resource: o}
        output_resources:
          - {label: o, http_client: {url: "https://127.0.0.1:1", tls: {enabled: true, root_cas_file: gone.pem}}}
    """
    assert "gone.pem" in run(config, fails=True).error


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("input: {resource: a}", 'no input resource has the label "a"'),
        ("output: {resource: sinc}\noutput_resources: [{label: sink, drop: {}}]", 'did you mean "sink"?'),
        ("output: {resource: a}\ncache_resources: [{label: a, lru: {}}]", "which is not in output_resources"),
        ("input_resources: [{label: a, resource: a}]", '"a" leads back to itself'),
        ("output_resources: [{label: a, resource: b}, {label: b, fallback: [{resource: a}]}]", "leads back to itself"),
        ("processor_resources: [{noop: {}}]", "a resource needs a label"),
        ("processor_resources: [{label: a, sort: {by: this}}]", "cannot be shared as a resource"),
    ],
)
def test_mistakes_are_found_without_running(config, expected):
    assert expected in problems(config)


@pytest.mark.parametrize("order", [1, -1])
def test_chain_of_resources_has_a_limit(order):
    def chain(length):
        links = [f"{{label: p{n}, resource: p{n + 1}}}" for n in range(1, length)]
        return f"processor_resources: [{', '.join([*links, f'{{label: p{length}, noop: {{}}}}'][::order])}]"

    assert problems(chain(32)) == ""
    assert "chain of more than 32" in problems(chain(33))
