"""The reference pages of the config and its components."""

import inspect
import json
from collections.abc import Iterator

from streamproc.config.blocks import Block, block_of
from streamproc.config.docstrings import field_docs
from streamproc.config.model import Config
from streamproc.config.shape import Shape
from streamproc.core.fields import Settings
from streamproc.core.registry import KINDS, Registry

NOTICE = "<!-- Written by `make generate` from the declarations in the source. -->"


def component_pages(registry: Registry) -> dict[str, str]:
    index = [NOTICE, "# Components", " · ".join(f"[{kind_title(kind)}]({kind}s.md)" for kind in KINDS)]
    index += ["## The top level of a config", *_fields(Config)]
    pages = {"docs/components/README.md": index}
    for kind in KINDS:
        components = registry.components(kind)
        beside = " and ".join(f"`{name}`" for name, field in block_of(components[0]).fields.items() if field.beside)
        page = [NOTICE, f"# {kind_title(kind)}", " · ".join(f"[{each.name}](#{each.name})" for each in components)]
        page.append(f"Each can have {beside} beside its name.")
        for component in components:
            page += [f"## {component.name}", inspect.getdoc(component) or "", *_fields(component)]
        pages[f"docs/components/{kind}s.md"] = page
    return {name: "\n\n".join(paragraphs) + "\n" for name, paragraphs in pages.items()}


def kind_title(kind: str) -> str:
    return f"{kind}s".replace("_", " ").capitalize()


def _fields(settings: type[Settings]) -> Iterator[str]:
    block = block_of(settings)
    if settings.inline:
        yield f"Its value is of type {block.fields[settings.inline].shape.title}."
    if rows := list(_rows(block, "", {block})):
        yield "\n".join(["| Field | Type | Default | |", "|---|---|---|---|", *rows])
    if settings.lacks:
        yield "Bento's fields that are accepted only when off: " + ", ".join(f"`{n}`" for n in settings.lacks) + "."


def _rows(block: Block, prefix: str, outer: set[Block]) -> Iterator[str]:
    for name, field in block.own_fields.items():
        if name != block.settings.inline:
            default = (
                "required" if field.required else "" if field.default is None else f"`{json.dumps(field.default)}`"
            )
            doc = field_docs(block.settings).get(field.declared.name, "")
            cells = [f"`{prefix}{name}`", field.shape.title, default, doc]
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        if (inner := inner_block(field.shape)) and inner not in outer:
            path = prefix if name == block.settings.inline else f"{prefix}{name}."
            yield from _rows(inner, path, outer | {inner})


def inner_block(shape: Shape | None) -> Block | None:
    return shape if shape is None or isinstance(shape, Block) else inner_block(getattr(shape, "item", None))
