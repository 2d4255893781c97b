"""What a Bento binary says of its own config, held against ours."""

import json
import os
import subprocess
import tomllib

import jsonschema
import pytest
import yaml

from scripts.component_pages import inner_block
from streamproc.config import bento
from streamproc.config.blocks import block_of
from streamproc.config.loader import Loader
from streamproc.config.model import Config
from streamproc.config.schema import config_schema
from streamproc.core.registry import KINDS, Registry
from tests.support.running import REGISTRY, ROOT, load, write_config

needs_bento = pytest.mark.skipif("BENTO_BIN" not in os.environ, reason="BENTO_BIN does not name a Bento binary")


def ask_bento(*arguments):
    return subprocess.run([os.environ["BENTO_BIN"], *arguments], check=True, capture_output=True, text=True).stdout


def unknown_fields(specs, block, path):
    if block and block.settings.inline:
        block = inner_block(block.fields[block.settings.inline].shape)
    for spec in specs if block else ():
        name = spec["name"]
        if name in block.fields:
            yield from unknown_fields(spec.get("children", []), inner_block(block.fields[name].shape), f"{path}.{name}")
        elif name not in block.settings.lacks:
            yield f"{path}.{name}"


@needs_bento
def test_each_of_bentos_fields_is_either_had_or_declared_lacking():
    specs = json.loads(ask_bento("list", "--format", "json-full"))
    unknown = list(unknown_fields(specs["config"], block_of(Config), "root"))
    for kind in KINDS:
        for spec in specs[f"{kind.replace('_', '-')}s"]:
            if component := REGISTRY.find(kind, spec["name"]):
                fields = spec["config"].get("children", [])
                unknown += unknown_fields(fields, block_of(component), f"{kind}.{spec['name']}")
    assert unknown == []


@needs_bento
def test_dump_of_a_config_with_all_its_defaults_is_valid():
    path = write_config("""
        input: {broker: {inputs: [{stdin: {}}, {file: {paths: [a]}}, {generate: {mapping: root = 1}}]}}
        pipeline: {processors: [{log: {message: a}}, {command: {name: cat}}]}
        output: {switch: {cases: [{check: "true", output: {file: {path: b}}}, {output: {stdout: {}}}]}}
    """)
    schema = jsonschema.Draft202012Validator(config_schema(Registry(installed=False)))
    for dump in ask_bento("-c", path, "echo"), ask_bento("create", "stdin/noop/stdout"):
        assert load(dump).config, "\n".join(map(str, load(dump).diagnostics))
        schema.validate(yaml.safe_load(dump))


def test_components_of_our_plugins_are_pointed_to():
    projects = [tomllib.loads(path.read_text())["project"] for path in (ROOT / "plugins").glob("*/pyproject.toml")]
    assert {
        tuple(name.split(".")): project["name"]
        for project in projects
        for name in project["entry-points"]["streamproc.plugins"]
    } == bento.PLUGINS
    (problem,) = Loader(Registry(installed=False)).load_text("input: {nats: {}}").diagnostics
    assert "plugins/streamproc-nats" in problem.hint
