"""The table of Bento's components and ours."""

from collections.abc import Iterator

from scripts.component_pages import NOTICE, inner_block, kind_title
from streamproc.config import bento
from streamproc.config.blocks import Block, block_of
from streamproc.core.registry import KINDS, Registry

_INTRODUCTION = """Every component of Bento 1.20, and every one that streamproc adds. A lacking field is accepted only
with the value that leaves it off. [Bento compatibility](bento-compatibility.md) lists where results differ."""


def bento_page(registry: Registry) -> dict[str, str]:
    totals = ["| | In Bento | Of those, built in | In a plugin | Only in streamproc |", "|---|---|---|---|---|"]
    sections = []
    for kind in KINDS:
        theirs, ours = bento.components(kind), set(registry.names(kind))
        plugged = [name for name in theirs if (kind, name) in bento.PLUGINS]
        counts = " | ".join(str(len(names)) for names in (theirs, theirs & ours, plugged, ours - theirs))
        totals.append(f"| {kind_title(kind)} | {counts} |")
        rows = (_row(kind, name, registry) for name in sorted(theirs | ours))
        table = ["| Component | In streamproc | Lacking fields |", "|---|---|---|", *rows]
        sections += [f"## {kind_title(kind)}", "\n".join(table)]
    page = [NOTICE, "# Bento's components", _INTRODUCTION, "\n".join(totals), *sections]
    return {"docs/bento-components.md": "\n\n".join(page) + "\n"}


def _row(kind: str, name: str, registry: Registry) -> str:
    component = registry.find(kind, name)
    if component is None:
        package = bento.PLUGINS.get((kind, name))
        status = f"Plugin [{package}](../plugins/{package})" if package else "Not yet"
        return f"| `{name}` | {status} | |"
    status = "Yes" if name in bento.components(kind) else "Only here"
    lacking = ", ".join(f"`{each}`" for each in _lacking(block_of(component), "", set()))
    return f"| [`{name}`](components/{kind}s.md#{name}) | {status} | {lacking} |"


def _lacking(block: Block, prefix: str, outer: set[Block]) -> Iterator[str]:
    yield from (prefix + name for name in block.settings.lacks)
    for name, field in block.own_fields.items():
        if (inner := inner_block(field.shape)) and inner not in outer:
            yield from _lacking(inner, prefix if name == block.settings.inline else f"{prefix}{name}.", outer | {inner})
