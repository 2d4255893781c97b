"""The loop over bare bodies does what `map` and `mutate` do to messages."""

import copy
from random import Random

import pytest

from streamproc.bloblang import MappingError
from streamproc.core import json
from streamproc.core.message import Message

TARGETS = ["root", "root.a", "root.a.b", "root.b", "root.a.0", "root.c.a.b", "let v"]
VALUES = [
    *["this", "this.a", "this.a.b", "root", "root.a", "$v", "deleted()", '"text"', "null", "counter()"],
    *['{"b": this.b}', "[this.b]", "this.b + 1", "this.a | 0", "missing", "this.b.string().bytes()"],
    *["if this.b == 1 { deleted() }", "if this.b == 1 { this.a }", "this.a.map_each(x -> root.b)"],
]
PAYLOADS = [b'{"a":{"b":2}, "b":1}', b'{"a":[1],"b":"x"}', b'{"b":2.0}', b"[1]", b'"s"', b"null", b"{oops", b""]


def statement(random):
    if random.random() < 0.2:
        return f"if (this.b | 0) == 1 {{ {statement(random)} }} else {{ {statement(random)} }}"
    return f"{random.choice(TARGETS)} = {random.choice(VALUES)}"


def one_by_one(apply, bodies):
    for body in bodies:
        try:
            result = apply(Message(body) if type(body) is bytes else Message.of(body))
            yield result and result.data
        except MappingError as error:
            yield str(error)


def in_a_loop(loop, bodies):
    out, sources, results, start = [], [], [None] * len(bodies), 0
    while failure := loop(bodies, start, out, sources):
        results[failure[0]], start = str(failure[1]), failure[0] + 1
    for index, body in zip(sources, out, strict=True):
        results[index] = body if type(body) is bytes else json.encode(body)
    return results


@pytest.mark.parametrize("how", ["map", "mutate"])
def test_loop_equals_the_plain_path(bind, how):
    random = Random(1)
    parsed = [json.decode(payload) for payload in PAYLOADS[:4]]
    before = copy.deepcopy(parsed)
    for _ in range(150):
        text = "\n".join(statement(random) for _ in range(random.randint(1, 4)))
        bodies = random.sample(PAYLOADS + parsed * 2, 12)
        plain = list(one_by_one(getattr(bind(text), how), bodies))
        assert in_a_loop(getattr(bind(text), f"{how}_bodies"), bodies) == plain, text
        assert parsed == before, text


@pytest.mark.parametrize("text", ["root = @k", "meta k = 1", "content()", "errored()", "this.from_all()"])
def test_there_is_no_loop_for_a_mapping_that_needs_the_message(bind, text):
    assert bind(text).map_bodies is None
    assert bind(text).mutate_bodies is None
