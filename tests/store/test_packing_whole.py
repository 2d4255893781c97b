from zoneinfo import ZoneInfo

import pytest

from streamproc.core.chunk import Chunk
from streamproc.core.message import Failure, Message
from streamproc.core.values import Timestamp
from streamproc.store.packing import pack_whole, unpack

VALUES = [None, False, 2.0, 2**70, [b"\xff", "\udcff"], {"b": Timestamp(5, ZoneInfo("Asia/Tokyo")), "a": 1}]


@pytest.mark.parametrize("value", VALUES)
def test_a_parsed_value_keeps_its_types(value):
    for chunk in Chunk.of_bodies([value, b"raw"]), Chunk([Message.of(value), Message(b"raw")]):
        first, second = unpack(pack_whole(chunk)).messages
        assert (repr(first.value), first.is_null, second.data) == (repr(value), False, b"raw")
        assert unpack(pack_whole(chunk, as_payloads=True)).payloads() == chunk.payloads()


def test_all_else_about_a_chunk_is_kept():
    reply, replies = [], []
    read = Message(b' {"a": 1}', {"n": 1}, Failure("no", "mapping"), reply)
    assert read.value == {"a": 1}
    chunk = Chunk([read, Message(None), Message(b"")], sizes=[2, 1], origins=[7, 3, 3])
    there = unpack(pack_whole(chunk, replies), their_replies := [])
    back = unpack(pack_whole(there, their_replies), replies)
    first, null, empty = back.messages
    assert (back.sizes, back.origins) == ([2, 1], [7, 3, 3])
    assert (first.data, first.meta, first.error) == (read.data, read.meta, read.error)
    assert first.replies is reply
    assert (null.is_null, empty.is_null, null.replies) == (True, False, None)


def test_an_empty_chunk_crosses():
    assert not unpack(pack_whole(Chunk([])))
