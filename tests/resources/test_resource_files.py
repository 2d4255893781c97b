"""`-r`, through the real command where it has a part in the promise."""

import json
from pathlib import Path

import pytest

from streamproc import load, loads, validate
from tests.support.running import ROOT, streamproc, write_config

MAIN = """
    pipeline: {processors: [{resource: greet}]}
    cache_resources: [{label: words, memory: {init_values: {hi: hello}}}]
"""
GREET = """
    processor_resources:
      - {label: greet, processors: [{resource: shout}, {mapping: from "greet.blobl"}]}
"""


@pytest.fixture(autouse=True)
def files():
    write_config(MAIN)
    write_config(GREET, "shared/greet.yaml")
    write_config('root = cache_get("words", "hi").string() + " " + content().string()', "shared/greet.blobl")
    write_config("processor_resources: [{label: shout, mapping: root = content().uppercase()}]", "shared/shout.yaml")


def problems(*more):
    files = [*sorted(Path("shared").glob("*.yaml")), *map(Path, more)]
    return "\n".join(map(str, validate("config.yaml", resources=files)))


def test_run_takes_globs_that_overlap_and_match_the_config():
    done = streamproc("-r", "**/*.yaml", "run", "--resources", "shared/shout.yaml", "config.yaml", stdin="ada\n")
    assert done.stdout == "hello ADA\n"


def test_validate_checks_the_files_together():
    assert streamproc("validate", "-r", "shared", ".").returncode == 0
    done = streamproc("validate", "-r", "shared/greet.yaml", "config.yaml")
    assert done.returncode == 1
    assert 'shared/greet.yaml:2:44: error: no processor resource has the label "shout"' in done.stdout


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cache_resources: [{label: words, lru: {}}]", "also the label of root.cache_resources.0 in config.yaml"),
        ("input: {stdin: {}}", '"input" cannot stand in a resource file'),
        ("cache_resource: []", 'did you mean "cache_resources"?'),
        ("cache_resources: [", "malformed YAML"),
        ("[]", "a resource file must be an object"),
    ],
)
def test_mistake_is_placed_in_its_file(text, expected):
    found = problems(write_config(text, "more.yaml"))
    assert found.startswith("more.yaml:")
    assert expected in found


def test_missing_file_is_the_only_error():
    Path("shared/shout.yaml").unlink()
    assert problems("shout.yaml") == "shout.yaml:1:1: error: cannot read the resource file: No such file or directory"


def test_empty_file_adds_nothing():
    assert problems(write_config("# none yet", "more.yaml")) == ""


def test_circle_through_two_files():
    write_config("processor_resources: [{label: shout, resource: greet}]", "shared/shout.yaml")
    assert "leads back to itself" in problems()


def test_workflow_finds_its_branches_in_another_file():
    write_config("pipeline: {processors: [{workflow: {order: [[a]]}}]}")
    assert 'no branch "a"' in problems()
    more = write_config("processor_resources: [{label: a, branch: {processors: [{noop: {}}]}}]", "more.yaml")
    assert problems(more) == ""


def test_unit_tests_mock_and_target_what_is_in_the_files():
    tests = """
        tests:
          - {name: whole, input_batch: [{content: a}], output_batches: [[{content_equals: hello A}]]}
          - name: mocked
            mocks: {shout: {mapping: root = "b"}, words: {lru: {init_values: {hi: hey}}}}
            input_batch: [{content: a}]
            output_batches: [[{content_equals: hey b}]]
          - name: targeted
            target_processors: greet
            input_batch: [{content: c}]
            output_batches: [[{content_equals: hello C}]]
    """
    write_config(tests, "config_bento_test.yaml")
    assert "3 passed, 0 failed\n" in streamproc("test", "-r", "shared/*.yaml", "config.yaml").stdout


def test_example():
    Path("configs").symlink_to(ROOT / "configs")
    firsts = {}
    for order in map(json.loads, Path("configs/data/orders.jsonl").read_text().splitlines()):
        firsts.setdefault(order["customer"]["country"], order["id"])
    names = {"de": "Germany", "fr": "France", "us": "United States"}
    printed = streamproc("-c", "configs/resources-orders.yaml").stdout.splitlines()
    assert list(map(json.loads, printed)) == [{"order": id, "country": names.get(c, c)} for c, id in firsts.items()]


def test_from_python():
    files = ["shared/greet.yaml", Path("shared/shout.yaml")]
    for config in load("config.yaml", resources=files), loads(Path("config.yaml").read_text(), resources=files):
        assert [resource.label for resource in config.processor_resources] == ["greet", "shout"]
