"""What a test runs: some processors, and the resources of their config."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from streamproc.config.blocks import block_of, shape_of
from streamproc.config.diagnostics import Span
from streamproc.config.links import Links
from streamproc.config.model import Config
from streamproc.config.nodes import Entries, Items, Node
from streamproc.config.shape import Invalid, Site, read_all
from streamproc.core.processor import Processor
from streamproc.processors.mapping import MappingProcessor
from streamproc.unittests.addresses import NotFound, Steps, children, locate, with_mock
from streamproc.unittests.cases import Case
from streamproc.unittests.sources import compile_mapping, parse_leniently, read_source

_UNUSED_RESOURCES = ("input_resources", "output_resources")


@dataclass(frozen=True)
class Target:
    processors: list[Processor]
    resources: Config
    """A config with nothing else in it."""


def read_target(case: Case, node: Node, config: Path, site: Site) -> Target:
    """The target of `case`, which was read from `node`. Reports any problem, and then raises `Invalid`."""
    fields = children(node)
    if case.target_mapping:
        return _mapping_target(config.parent / case.target_mapping, fields["target_mapping"].span, site)
    named_at = fields.get("target_processors", fields["name"]).span
    file, _, address = case.target_processors.rpartition("#")
    if file:
        config = config.parent / file.removeprefix("file://")
    source = read_source(config, site.report, named_at)
    if not (root := source and parse_leniently(source, os.environ, site.report)):
        raise Invalid
    mocks = cast(Entries, fields["mocks"]).entries if case.mocks else {}
    at = named_at
    try:
        # As in Bento, pointers go first, so a label can name something that one of them has put in.
        for key, mock in sorted(mocks.values(), key=lambda entry: not entry[0].text.startswith("/")):
            at = key.span
            root = with_mock(root, key.text, mock)
        at = named_at
        steps, target = locate(root, address)
    except NotFound as error:
        site.refuse(at, str(error), error.hint)
    return _config_target(root, steps, target, Site(site.report, site.registry, Links(), config.parent, root.span))


def _mapping_target(path: Path, named_at: Span, site: Site) -> Target:
    source = read_source(path, site.report, named_at)
    if not (mapping := source and compile_mapping(source, path.parent, site.registry, site.report)):
        raise Invalid
    return Target([MappingProcessor(mapping=mapping, place=str(path))], Config())


def _config_target(root: Node, steps: Steps, target: Node, site: Site) -> Target:
    entries = root.entries if isinstance(root, Entries) else {}
    shared = {name: entries[name] for name in entries if name.endswith("_resources") and name not in _UNUSED_RESOURCES}
    inner = replace(site, key=target.span, name="the target", path=".".join(["root", *steps]))
    several = isinstance(target, Items)
    processors, resources = read_all(
        {
            "processors": lambda: shape_of(list[Processor] if several else Processor).read(target, inner),
            "resources": lambda: block_of(Config).read(Entries(root.span, shared), site),
        }
    ).values()
    # A target inside a resource has been read twice, and must not be taken for a second use of its label.
    site.links.components[:] = {mention.path: mention for mention in site.links.components}.values()
    site.links.check(site.report)
    return Target(processors if several else [processors], resources)
