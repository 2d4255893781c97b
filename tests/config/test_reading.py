import pytest

from tests.support.running import load, problems


def config(text, **options):
    loaded = load(text, **options)
    assert loaded.diagnostics == []
    return loaded.config


def test_scalars_mean_what_was_typed():
    read = config("input: {file: {paths: [on, no, 14:00, 012, 1e3, 2027-01-04]}}")
    assert read.input.paths == ["on", "no", "14:00", "012", "1e3", "2027-01-04"]


@pytest.mark.parametrize(("typed", "count"), [("200_000", 200_000), ("012", 12), ("'7'", 7), ("", 0), ("${N:}", 0)])
def test_numbers(typed, count):
    assert config(f"input:\n  generate:\n    mapping: root = 1\n    count: {typed}").input.count == count


@pytest.mark.parametrize(
    ("typed", "seconds"), [("1h30m", 5400), ("5min", 300), ("1.5d", 129600), ("250ms", 0.25), ("0", 0)]
)
def test_durations(typed, seconds):
    assert config(f"shutdown_timeout: {typed}").shutdown_timeout == seconds


def test_variables_stay_inside_their_value():
    read = config(
        """
        # ${NOT_SET} in a comment
        input:
          file:
            paths: [${A}, ${B:http://host:80/a,b}, "${EMPTY:fallback}", x${EMPTY}y, '${{KEPT}}']
        """,
        env={"A": "a: b # c\nd", "EMPTY": ""},
    )
    assert read.input.paths == ["a: b # c\nd", "http://host:80/a,b", "fallback", "xy", "${KEPT}"]


def test_variable_can_hold_a_whole_list():
    assert config("input:\n  file:\n    paths: ${PATHS}", env={"PATHS": "[a, b]"}).input.paths == ["a", "b"]


def test_anchors_and_merge_keys():
    read = config("""
        x-slow: &slow {mapping: root = 1, interval: 1h, count: 5}
        input:
          broker:
            inputs:
              - generate: *slow
              - generate: {count: 9, <<: [{interval: 2s}, *slow]}
    """)
    assert [(each.interval.seconds, each.count) for each in read.input.inputs] == [(3600, 5), (2, 9)]


def test_set_replaces_adds_and_leaves_aliases_alone():
    read = config(
        "input: {broker: {inputs: [&a {file: {paths: [a]}}, *a]}}",
        overrides=[
            "input.broker.inputs.0.file.paths=[b, c]",
            "input.broker.inputs.1.file.paths.-=d: e",
            "pipeline.processors.0.mapping=root = 1",
        ],
    )
    assert [each.paths for each in read.input.inputs] == [["b", "c"], ["a", "d: e"]]
    assert read.pipeline.processors[0].mapping.source == "root = 1"


@pytest.mark.parametrize("override", ["nothing", "input.file.paths.5=x", "input.file.paths.0.x=1", "input.file.path=x"])
def test_bad_set_is_reported(override):
    assert problems("input: {file: {paths: [a]}}", overrides=[override]).startswith("--set:1:1: error")


def test_type_key_and_bare_component():
    assert config("output:\n  type: drop").output.name == "drop"
    assert config("output:\n  drop:").output.name == "drop"


def test_bento_field_that_we_lack_is_accepted_only_when_off():
    template = "input: {{sequence: {{inputs: [{{stdin: {{}}}}], sharded_join: {{type: {}, iterations: 1}}}}}}"
    assert problems(template.format("none")) == ""
    assert 'Bento has the field "sharded_join"' in problems(template.format("outer"))
