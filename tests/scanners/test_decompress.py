import random
from typing import get_args

import cramjam
import pytest

from streamproc.core.compression import STEP, Algorithm, CompressionError, Decompressor, compress, decompress
from tests.scanners.reading import refusal, scan, scan_blocks

each_algorithm = pytest.mark.parametrize("algorithm", get_args(Algorithm))


def stream_of(algorithm, data):
    return bytes(cramjam.snappy.compress(data)) if algorithm == "snappy" else compress(algorithm, data)


@each_algorithm
def test_members_follow_one_another(algorithm):
    data = stream_of(algorithm, b"one\ntw") + stream_of(algorithm, b"") + stream_of(algorithm, b"o\n")
    scanner = f"decompress: {{algorithm: {algorithm}, into: {{lines: {{}}}}}}"
    assert scan(scanner, data).payloads == [b"one", b"two"]
    assert scan_blocks(scanner, [bytes([byte]) for byte in data]) == [b"one", b"two"]


@each_algorithm
def test_each_step_is_bounded(algorithm):
    data = bytes(2_000_000) + random.Random(1).randbytes(300_000)
    decompressor = Decompressor(algorithm)
    pieces = list(decompressor.feed(stream_of(algorithm, data) * 2))
    decompressor.finish()
    assert max(map(len, pieces)) <= STEP
    assert b"".join(pieces) == data * 2


@each_algorithm
def test_cut_or_foreign_data_is_refused(algorithm):
    scanner = f"decompress: {{algorithm: {algorithm}}}"
    assert "cut short" in refusal(scanner, stream_of(algorithm, b"some text")[:-2])
    assert "cannot decompress data" in refusal(scanner, b"plain text, and quite a lot of it")


@each_algorithm
def test_whole_payload_is_held_to_a_limit(algorithm):
    packed = compress(algorithm, bytes(1000), level=5)
    assert decompress(algorithm, packed, limit=1000) == bytes(1000)
    with pytest.raises(CompressionError, match="more than 999 bytes"):
        decompress(algorithm, packed, limit=999)
