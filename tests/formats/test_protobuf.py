import json
from pathlib import Path

import pytest

from tests.support.formats import FLAGGED, error_of, in_both, parsed, problems_in

ORDER = """
syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "parts/item.proto";
message Order {
  int64 order_id = 1;
  repeated Item items = 2;
  google.protobuf.Timestamp at = 3;
  optional string note = 4;
  map<string, Item> extras = 5;
}
"""


@pytest.fixture(autouse=True)
def definitions(in_empty_folder):
    Path("proto/parts").mkdir(parents=True)
    Path("proto/order.proto").write_text(ORDER)
    Path("proto/parts/item.proto").write_text(
        'syntax = "proto3"; package shop; message Item { bytes sku = 1; Item part = 2; }'
    )


def protobuf(operator, **fields):
    return {"protobuf": {"operator": operator, "message": "shop.Order", "import_paths": ["proto"], **fields}}


@in_both
async def test_from_json(results):
    payloads = ['{"order_id": 150}', '{"orderId": "150"}', '{"other": 1}', '{"orderId": 1.5}', "[]", ""]
    assert await results([protobuf("from_json")], payloads) == [b"\x08\x96\x01"] * 2 + [FLAGGED] * 4


@in_both
async def test_there_and_back(results):
    order = {"orderId": "9007199254740993", "items": [{"sku": "/w=="}], "at": "2026-01-01T00:00:00.500Z"}
    processors = [protobuf("from_json", discard_unknown=True), protobuf("to_json")]
    assert parsed(await results(processors, [json.dumps(order | {"orderId": 9007199254740993, "other": 1})])) == [order]


@in_both
async def test_unpopulated_fields_under_their_own_names(results):
    processors, empty = [protobuf("to_json", use_proto_names=True, emit_unpopulated=True)], {"sku": "", "part": None}
    assert parsed(await results(processors, [b"\x12\0\x2a\5\x0a\1a\x12\0", b"\x12\5"])) == [
        {"order_id": "0", "items": [empty], "at": None, "extras": {"a": empty}},
        FLAGGED,
    ]


async def test_misfit_names_the_field():
    assert 'no field named "other"' in await error_of([protobuf("from_json")], '{"other": 1}')


def test_bad_definitions_are_config_errors():
    assert 'did you mean "shop.Order"' in problems_in(protobuf("to_json", message="Order"))
    assert "gone: No such file" in problems_in(protobuf("to_json", import_paths=["gone"]))
    Path("proto/order.proto").write_text(ORDER.replace("int64", "int65"))
    assert 'files: order.proto:7:3: "int65" is not defined' in problems_in(protobuf("to_json"))
