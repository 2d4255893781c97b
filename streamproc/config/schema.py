"""The JSON Schema of a config, for editors."""

from streamproc.config.blocks import SELF_CONTAINING, block_of
from streamproc.config.docstrings import summary
from streamproc.config.model import Config
from streamproc.config.shape import VARIABLE, Schema
from streamproc.core.component import Component
from streamproc.core.registry import KINDS, PluginError, Registry


def config_schema(registry: Registry) -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "streamproc config",
        **block_of(Config).schema(),
        "patternProperties": {"^x-": {"description": "A place for YAML anchors."}},
        "$defs": {kind: _any_of(registry, kind) for kind in KINDS}
        | {name: block.definition() for name, block in SELF_CONTAINING.items()},
    }


def _any_of(registry: Registry, kind: str) -> Schema:
    components = [each for each in registry.components(kind) if _is_usable(each, registry)]
    block = block_of(components[0])
    beside = {name: block.field_schema(name) for name, field in block.fields.items() if field.beside}
    named = {each.name: {"description": summary(each), **block_of(each).schema()} for each in components}
    need_nothing = [each.name for each in components if not any(f.required for f in block_of(each).own_fields.values())]
    only_type = {"required": ["type"], "properties": {"type": {"anyOf": [{"enum": need_nothing}, VARIABLE]}}}
    return {
        "type": "object",
        "properties": {**beside, "type": _type_key(*named), **named},
        "additionalProperties": False,
        "dependentSchemas": {name: {"properties": {"type": _type_key(name)}} for name in named},
        "anyOf": [only_type, {"oneOf": [{"required": [name]} for name in named]}],
    }


def _is_usable(component: type[Component], registry: Registry) -> bool:
    """A plugin can load and still have a field of a type that no config can give."""
    try:
        block_of(component).schema()
    except PluginError as error:
        registry.broken[component.kind, component.name] = error
        return False
    return True


def _type_key(*names: str) -> Schema:
    return {"anyOf": [{"enum": [*names, "", None]}, VARIABLE]}
