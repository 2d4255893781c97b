"""Rewrite every file that is derived from the source: `make generate`. A test fails when one is stale."""

import json
from pathlib import Path

from scripts.bento_page import bento_page
from scripts.bloblang_pages import bloblang_pages
from scripts.bloblang_tables import bloblang_tables
from scripts.component_pages import component_pages
from streamproc.config.schema import config_schema
from streamproc.core.registry import Registry

ROOT = Path(__file__).parents[1]


def generated_files() -> dict[str, str]:
    built_in = Registry(installed=False)
    with_plugins = Registry([ROOT / "plugins" / "redact.py"], installed=False)
    return {
        "config-schema/streamproc.schema.json": json.dumps(config_schema(built_in), indent=1) + "\n",
        "config-schema/with-plugins.schema.json": json.dumps(config_schema(with_plugins)) + "\n",
        **component_pages(built_in),
        **bento_page(built_in),
        **bloblang_pages(),
        **bloblang_tables(),
    }


def _write(files: dict[str, str]) -> None:
    for name, text in files.items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    # The tables go first, because the defaults of some components are parsed with them.
    _write(bloblang_tables())
    _write(generated_files())
