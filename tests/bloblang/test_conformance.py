"""Bento's worked examples, where they are at hand."""

import json
from pathlib import Path

import pytest

from streamproc.bloblang import Mapping, MappingError
from streamproc.core.message import Message
from streamproc.core.scope import Scope

VECTORS = Path(__file__).parents[3] / "shared" / "conformance" / "bloblang.jsonl"
if not VECTORS.exists():
    pytest.skip("the conformance vectors are not beside the repository", allow_module_level=True)
CASES = [json.loads(line) for line in VECTORS.read_text().splitlines()]


def comparable(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["topic"])
def test_gives_the_documented_result(case):
    mapping = Mapping.parse(case["mapping"]).bind(Scope())
    for step in case["steps"]:
        message = Message(step["in"].encode())
        if "error" in step:
            with pytest.raises(MappingError):
                mapping.map(message)
        elif "deleted" in step:
            assert mapping.map(message) is None
        else:
            assert comparable(mapping.map(message).data.decode()) == comparable(step["out"])
