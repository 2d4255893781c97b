"""The `switch` output routes bare bodies as it routes messages."""

from unittest.mock import Mock

from hypothesis import given
from hypothesis import strategies as st

from streamproc.outputs.switch import Case, Switch, _Cases
from streamproc.plugin import Chunk, Mapping, Message

TEXTS = ["this.n > 1", "this.n == 1", "this.on", '@k == "v"', "counter() % 2 == 0", "deleted()"]
CHECKS = [None, *map(Mapping.parse, TEXTS)]
BODIES = [b'{"n":1,"on":true}', b'{"n":2,"on":false}', b'{"n":0,"on":"true"}', b'{"n":"x"}', b"{oops", b"[]"]

cases = st.builds(Case, check=st.sampled_from(CHECKS), output=st.none(), continue_=st.booleans())
bodies = st.lists(st.sampled_from(BODIES[:2]), min_size=1) | st.lists(st.sampled_from(BODIES), min_size=1)


def outcome(switch, chunk):
    context = Mock(meta={})
    routes = _Cases([], switch, context).route(chunk)
    return routes, [list(call.args[0]) for call in chunk.ack.fail.mock_calls], context.log.mock_calls


@given(st.lists(cases, min_size=1, max_size=4), st.booleans(), bodies)
def test_routes_rejections_and_logs_are_the_same(cases, strict, bodies):
    switch = Switch(cases=cases, strict_mode=strict)
    bare, messages = Chunk.of_bodies(bodies, ack=Mock()), Chunk(list(map(Message, bodies)), Mock())
    assert outcome(switch, bare) == outcome(switch, messages)
