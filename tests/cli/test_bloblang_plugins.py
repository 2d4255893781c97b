import json
import re

import pytest

import streamproc as api
from streamproc.bloblang import library
from tests.cli.test_plugins import install
from tests.support.running import ROOT, streamproc, write_config

SHOP = next(
    block
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)
    if "vat_rate" in block
)
USES_SHOP = 'root = [this.initials(separator: ""), vat_rate("DE")]'


def test_the_manuals_plugin_works_from_a_file():
    done = streamproc("blobl", "--plugins", write_config(SHOP, "shop.py"), USES_SHOP, stdin='"Ada Lovelace"\n5\n')
    assert done.stdout == '["AL",0.19]\n'
    assert "expected string, found number" in done.stderr


def test_an_installed_method_runs_and_is_listed():
    env = install("shop", "method.initials", SHOP)
    config = write_config("pipeline: {processors: [mapping: root = this.initials()]}")
    assert streamproc("-c", config, stdin='"a b"\n', env=env).stdout == "a.b\n"
    assert "The first letter of each word." in streamproc("list", "methods", env=env).stdout


def test_a_broken_package_stops_only_a_mapping_that_calls_it():
    env = install("shop", "function.vat_rate", "import not_installed")
    assert streamproc("blobl", "root = this.trim()", stdin='" a"\n', env=env).stdout == "a\n"
    assert (
        'cannot load the function "vat_rate" from the package shop' in streamproc("blobl", "vat_rate()", env=env).stderr
    )
    listed = streamproc("list", "functions", "--format", "json", env=env)
    assert "now" in json.loads(listed.stdout)["functions"]
    assert "not_installed" in listed.stderr


def test_two_packages_with_one_name_are_both_named():
    install("shop", "method.initials", SHOP)
    done = streamproc("blobl", "this.initials()", env=install("store", "method.initials", SHOP))
    assert done.returncode == 1
    assert "already" in done.stderr and "shop" in done.stderr and "store" in done.stderr


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("@method()\ndef trim(text): ...", 'method named "trim", from streamproc itself'),
        ("@method()\ndef odd(text): ...\n@method()\ndef odd(text): ...", 'method named "odd", from .*mine.py'),
        ("@method\ndef odd(text): ...", "with brackets"),
        ("@method()\ndef odd(): ...", "needs a first parameter"),
        ("@method()\nasync def odd(text): ...", "cannot be async"),
    ],
)
def test_a_bad_declaration_is_refused_at_loading(own_library, source, complaint):
    with pytest.raises(api.FatalError, match=complaint):
        api.loads("", plugins=[write_config(f"from streamproc.plugin import method\n{source}", "mine.py")])


def test_a_program_can_load_the_same_plugin_again(own_library):
    for _ in range(2):
        config = api.loads(
            "pipeline: {processors: [mapping: this.initials()]}", plugins=[write_config(SHOP, "shop.py")]
        )
        assert len(config.pipeline.processors) == 1


@pytest.fixture
def own_library(monkeypatch):
    library.declarations()
    monkeypatch.setattr(library, "_declared", dict(library._declared))
