import pytest

from streamproc import ConfigError, FatalError
from streamproc.config.loader import Loader
from streamproc.config.portable import from_portable, resources_of, to_portable
from streamproc.core.policy import Policy
from streamproc.core.registry import Registry
from tests.support.running import REGISTRY, load


def again(components, registry=REGISTRY):
    return from_portable(to_portable(components), Loader(registry, {"INNER": "expanded twice"}))


def test_variables_are_expanded_once_and_keep_their_meaning():
    config = load(
        """
        input:
          label: orders
          file: {paths: "${PATHS}"}
          processors:
            - {label: first, mapping: 'root = "${OUTER} ${{INNER}}"'}
            - split:
                size: ${EMPTY:}
        """,
        env={"PATHS": "[a, b]", "OUTER": "${INNER}"},
    ).config
    [input] = again([config.input])
    mapping, split = input.processors
    assert (input.label, input.place, input.paths) == ("orders", "root.input", ["a", "b"])
    assert (mapping.label, mapping.place) == ("first", "root.input.processors.0")
    assert mapping.mapping.source == 'root = "${INNER} ${INNER}"'
    assert split.size == 1


def test_the_resources_that_are_used_go_along():
    config = load("""
        pipeline: {processors: [{resource: outer}]}
        processor_resources:
          - {label: outer, dedupe: {cache: seen, key: x}}
          - {label: idle, noop: {}}
        cache_resources: [{label: seen, memory: {}}]
        """).config
    processors = config.pipeline.processors
    assert [each.label for each in again(processors + resources_of(processors, config))] == ["", "outer", "seen"]
    with pytest.raises(ConfigError, match='no processor resource has the label "outer"'):
        again(processors)


def test_the_receiver_checks_with_its_own_loader():
    with pytest.raises(ConfigError, match=r'root.input.*there is no input "numbers"'):
        again([load("input: {numbers: {}}").config.input], Registry())


@pytest.mark.parametrize("text", ["", "[1]", '[["teapot", "root", null, {}]]', '[["input", "root", null, 1]]'])
def test_damaged_text_is_refused(text):
    with pytest.raises(FatalError, match="one version of streamproc"):
        from_portable(text, Loader())


@pytest.mark.parametrize(("kind", "name"), [("processor", "mapping"), ("function", "env")])
def test_the_policy_of_the_receiver_holds(kind, name):
    config = load("""pipeline: {processors: [try: [mapping: 'root = env("HOME")']]}""").config
    with pytest.raises(ConfigError, match="disabled here"):
        from_portable(to_portable(config.pipeline.processors), Loader(policy=Policy({(kind, name): "here"})))
