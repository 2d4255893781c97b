"""The packages in plugins/, and packages that are broken."""

import ast
import json
import re
import sys
import tomllib
from pathlib import Path

import pytest

from scripts.generate import generated_files
from streamproc import plugin
from streamproc.config.blocks import block_of
from streamproc.core import registry
from tests.config.test_schema import undocumented
from tests.support.running import REGISTRY, ROOT, problems, streamproc, write_config

PACKAGES = sorted(path.parent for path in ROOT.glob("plugins/*/pyproject.toml"))
NAMES = {"mqtt", "nats", "nats_jetstream"}
each_package = pytest.mark.parametrize("package", PACKAGES, ids=lambda path: path.name)


def imports(package):
    for path in package.glob("streamproc_*/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@each_package
def test_package_uses_only_the_public_names(package):
    public = {f"streamproc.plugin.{name}" for name in plugin.__all__}
    allowed = {*sys.stdlib_module_names, package.name.replace("-", "_"), "nats", "nkeys", "paho"}
    used = set(imports(package))
    assert used & public
    assert [name for name in used - public if name.split(".")[0] not in allowed] == []


@each_package
def test_package_is_documented(package):
    points = tomllib.loads((package / "pyproject.toml").read_text())["project"]["entry-points"]["streamproc.plugins"]
    assert [name for point in points for name in undocumented(block_of(REGISTRY.find(*point.split("."))), set())] == []
    (example,) = re.findall(r"^```yaml\n(.*?)^```", (package / "README.md").read_text(), re.S | re.M)
    assert problems(example) == ""


def test_generated_files_do_not_depend_on_what_is_installed(monkeypatch):
    assert set(registry.Registry().names("input")) >= NAMES
    with_packages = generated_files()
    monkeypatch.setattr(registry, "announced", dict)
    assert generated_files() == with_packages


def test_broken_packages_are_named_and_the_others_still_appear():
    start = "from streamproc.plugin import Input\nclass It(Input, name='{}'):\n    x: {}"
    broken = {
        "exits": "import sys; sys.exit(3)",
        "empty": "",
        "garbled": "def (",
        "a_set": start.format("a_set", "set"),
        "unnamed": start.format("unnamed", "'Missing'"),
        "not a module!": "",
    }
    for number, (module, source) in enumerate(broken.items()):
        write_config(source, f"site/{module}.py")
        write_config(f"Metadata-Version: 2.1\nName: p{number}\nVersion: 1\n", f"site/p{number}-1.dist-info/METADATA")
        write_config(
            f"[streamproc.plugins]\ninput.{module} = {module}\n", f"site/p{number}-1.dist-info/entry_points.txt"
        )
    env = {"PYTHONPATH": str(Path("site").resolve())}

    schema = streamproc("schema", env=env)
    assert [module for module in broken if module not in schema.stderr] == []
    listed = json.loads(streamproc("list", "--format", "json", "inputs", "outputs", env=env).stdout)
    for kind in "input", "output":
        assert set(json.loads(schema.stdout)["$defs"][kind]["properties"]) & set(listed[f"{kind}s"]) >= NAMES
    unrelated = write_config("input: {nats: {urls: [a], subject: a}}\noutput: {mqtt: {urls: [a], topic: a}}")
    assert streamproc("validate", unrelated, env=env).returncode == 0
    refused = streamproc("validate", write_config("input: {a_set: {}}"), env=env)
    assert refused.returncode == 1
    assert "cannot use a_set.It" in refused.stdout + refused.stderr
