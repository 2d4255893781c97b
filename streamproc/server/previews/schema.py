"""`GET /api/schema`."""

import json

import msgspec

from streamproc.config.schema import config_schema
from streamproc.core.registry import Registry
from streamproc.server.previews.asking import Asked


async def answer(asked: Asked) -> msgspec.Raw:
    disabled = sorted(f"{kind}:{name}" for kind, name in asked.policy.reasons)
    # Defaults may be of subclasses of `str`, which msgspec does not write.
    return msgspec.Raw(json.dumps(config_schema(Registry(asked.plugins)) | {"x-disabled": disabled}))
