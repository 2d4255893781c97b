import json
from pathlib import Path

import pytest

from tests.support.formats import FLAGGED, error_of, in_both, our_results, problems_in, through
from tests.support.http import serve

SCHEMA = json.dumps({"required": ["id"], "properties": {"id": {"type": "integer", "maximum": 2**53}}})


@in_both
async def test_only_conforming_messages_pass_unflagged_and_untouched(results):
    payloads = ['{ "id" : 1.0 }', "{}", '{"id": 9007199254740993}', "no"]
    assert await results([{"json_schema": {"schema": SCHEMA}}], payloads) == [b'{ "id" : 1.0 }', *[FLAGGED] * 3]


@in_both
async def test_both_kinds_of_dependency(results):
    schema = '{"dependencies": {"a": {"required": ["b"]}, "c": ["d"]}}'
    assert await results([{"json_schema": {"schema": schema}}], ["{}", '{"a":1}', '{"c":1}']) == [
        b"{}",
        FLAGGED,
        FLAGGED,
    ]


async def test_error_names_the_field():
    assert await error_of([{"json_schema": {"schema": SCHEMA}}], '{"id":"a"}') == "id: 'a' is not of type 'integer'"


@in_both
async def test_file_can_refer_to_its_neighbour(results):
    Path("schemas").mkdir()
    Path("schemas/list.json").write_text('{"items": {"$ref": "item.json"}}')
    Path("schemas/item.json").write_text(SCHEMA)
    processor = {"json_schema": {"schema_path": f"file://{Path.cwd()}/schemas/list.json"}}
    assert await results([processor], ['[{"id":1}]', "[{}]"]) == [b'[{"id":1}]', FLAGGED]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_file_with_a_byte_order_mark(encoding):
    Path("a schema.json").write_text(SCHEMA, encoding)
    processor = {"json_schema": {"schema_path": "file://a schema.json"}}
    assert await our_results([processor], ['{"id":1}', "{}"]) == [b'{"id":1}', FLAGGED]


async def test_url_is_fetched_by_the_run_and_not_by_validate():
    async with serve(SCHEMA, "<html>") as server:
        processor = {"json_schema": {"schema_path": f"{server.url}/order.json"}}
        assert problems_in(processor) == ""
        assert await our_results([processor], ['{"id":1}', "{}"]) == [b'{"id":1}', FLAGGED]
        assert server.targets == ["/order.json"]
        assert "not JSON" in (await through([processor], "{}", fails=True)).error


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "either schema or schema_path"),
        ({"schema": "{"}, "not JSON"),
        ({"schema": '{"type": "text"}'}, "not a JSON Schema"),
        ({"schema": '{"properties": {"a": {"pattern": "(?=a)"}}}'}, "not valid in RE2"),
        ({"schema": '{"items": {"$ref": "#/definitions/gone"}}'}, "no such part"),
        ({"schema": '{"$ref": "#/required/x", "required": ["a"]}'}, "no such part"),
        ({"schema": '{"$schema": 5}'}, "$schema is not a URL"),
        ({"schema": '{"$ref": "other.json"}'}, "only a schema in a file"),
        ({"schema_path": "order.json"}, "write file://order.json"),
        ({"schema_path": "file://order.json"}, "order.json: No such file"),
    ],
)
def test_bad_schema_is_a_config_error(fields, cause):
    assert cause in problems_in({"json_schema": fields})
