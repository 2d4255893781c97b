import json as standard

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamproc.core import json
from streamproc.core.message import Message, NotJSON
from streamproc.core.values import Timestamp

documents = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('a1.0e-,}]"\\\n\u00e9'),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text("ab.0,", max_size=3), inner, max_size=4),
)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (2.0, "2"),
        ({"a": ["\udcff"]}, '{"a":["\ufffd"]}'),
        ({"b": [10.0, 10.05], "a": "1.0,"}, '{"a":"1.0,","b":[10,10.05]}'),
        ([1e20, 1e21, 1e-6, 1.5e-7], "[100000000000000000000,1e+21,0.000001,1.5e-7]"),
        (9223372036854775807, "9223372036854775807"),
        ([Timestamp(1_500_000_001), b"hi"], '["1970-01-01T00:00:01.500000001Z","aGk="]'),
    ],
)
def test_written_as_bento_writes_it(value, text):
    assert json.encode(value).decode() == text


@given(st.lists(documents, max_size=5))
def test_lines_equal_single_documents_and_read_back(values):
    lines = [json.encode(value) for value in values]
    assert json.encode_lines(values) == b"".join(line + b"\n" for line in lines)
    assert [standard.loads(line, parse_int=float) for line in lines] == standard.loads(
        standard.dumps(values), parse_int=float
    )


def test_null_payload_differs_from_an_empty_one():
    assert Message(None).with_meta(a=1).is_null
    assert not Message(b"").is_null


@pytest.mark.parametrize("payload", [b"", b"{", b'"\xff"', b"[" * 100_000])
def test_what_is_not_json_says_so(payload):
    with pytest.raises(NotJSON):
        _ = Message(payload).value


def plainly(value):
    if isinstance(value, list):
        return "[" + ",".join(map(plainly, value)) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{plainly(key)}:{plainly(value[key])}" for key in sorted(value)) + "}"
    return json.format_float(value) if isinstance(value, float) else standard.dumps(value, ensure_ascii=False)


lookalikes = st.lists(st.sampled_from(["1.0,", "2.0]", "1e5,", '"', "\\", "\n"])).map("".join)


@given(st.lists(documents | st.lists(lookalikes | st.sampled_from([3.0, -0.0, 1e16, 1e-7])), max_size=5))
def test_respelling_floats_in_the_text_equals_writing_each_value_by_itself(values):
    assert json.encode_lines(values).decode() == "".join(plainly(value) + "\n" for value in values)
