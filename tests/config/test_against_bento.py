"""What a Bento binary says of its own config, held against ours."""

import json
import subprocess
import tomllib

import jsonschema
import yaml

from scripts.component_pages import inner_block
from streamproc.config import bento
from streamproc.config.blocks import block_of
from streamproc.config.loader import Loader
from streamproc.config.model import Config
from streamproc.config.schema import config_schema
from streamproc.core.registry import KINDS, Registry
from tests.support.bento import BENTO, bento_running, needs_bento
from tests.support.running import REGISTRY, ROOT, load, write_config


def ask_bento(*arguments):
    return subprocess.run([BENTO, *arguments], check=True, capture_output=True, text=True).stdout


def bentos_fields():
    """Each field that Bento has in a block that we have: its path, its spec, and our block."""
    specs = json.loads(ask_bento("list", "--format", "json-full"))
    yield from fields_in(specs["config"], block_of(Config), "root")
    for kind in KINDS:
        for spec in specs[f"{kind.replace('_', '-')}s"]:
            if component := REGISTRY.find(kind, spec["name"]):
                yield from fields_in(spec["config"].get("children", []), block_of(component), f"{kind}.{spec['name']}")


def fields_in(specs, block, path):
    if block and block.settings.inline:
        block = inner_block(block.fields[block.settings.inline].shape)
    for spec in specs if block else ():
        name = spec["name"]
        yield f"{path}.{name}", spec, block
        if name in block.fields:
            yield from fields_in(spec.get("children", []), inner_block(block.fields[name].shape), f"{path}.{name}")


@needs_bento
def test_each_of_bentos_fields_is_either_had_or_declared_lacking():
    unknown = [
        path for path, spec, block in bentos_fields() if spec["name"] not in {*block.fields, *block.settings.lacks}
    ]
    assert unknown == []


@needs_bento
def test_field_with_a_default_in_bento_is_required_only_if_bento_cannot_start_with_it():
    without = {
        "processor.protobuf.import_paths": "protobuf: {operator: to_json, message: a.B}",
        "processor.switch.processors": "switch: [{check: this.a}]",
        "processor.while.check": "while: {processors: [noop: {}]}",
        "processor.xml.operator": "xml: {}",
    }
    assert without.keys() == {
        path
        for path, spec, block in bentos_fields()
        if "default" in spec and (field := block.fields.get(spec["name"])) and field.required
    }
    write_config('syntax = "proto3"; package a; message B {}', "b.proto")
    for processor in without.values():
        path = write_config(f"{{http: {{enabled: false}}, pipeline: {{processors: [{processor}]}}}}")
        command = bento_running(path, "--chilled")
        done = subprocess.run(command, input="", capture_output=True, text=True, timeout=60)
        assert "failed to init processor" in done.stdout + done.stderr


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
