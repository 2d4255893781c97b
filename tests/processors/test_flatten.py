import pytest

from tests.support.flows import only_here

NESTED = '{"A":{"b":{"C":{"D":1}},"e":[{"f":1}],"g":{}},"h":null}'


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("{}", '{"A_b_C_D":1,"A_e":[{"f":1}],"A_g":{},"h":null}'),
        ("{separator: ., lowercase: true}", '{"a.b.c.d":1,"a.e":[{"f":1}],"a.g":{},"h":null}'),
        ("{max_depth: 1, lowercase: true}", '{"a_b":{"C":{"D":1}},"a_e":[{"f":1}],"a_g":{},"h":null}'),
        ("{max_depth: 2}", '{"A_b_C":{"D":1},"A_e":[{"f":1}],"A_g":{},"h":null}'),
    ],
)
def test_nested_fields_move_to_the_top(settings, expected, batch):
    assert only_here(f"[{{flatten: {settings}}}]", NESTED, batch) == [expected]


def test_colliding_keys_and_other_values_are_flagged_and_unchanged():
    lines = ['{"a_b":1,"a":{"b":1}}', '{"ID":1,"id":2}', "[1]", "oops"]
    result = only_here("[{flatten: {lowercase: true}}]", " ".join([*lines, '{"a":{"b":1}}']), batch=1)
    assert result == [*(line + "!" for line in lines), '{"a_b":1}']


def test_the_error_names_the_key():
    (error,) = only_here("[{flatten: {}}, {catch: [{mapping: root = error()}]}]", '{"a_b":1,"a":{"b":2}}', batch=1)
    assert 'two fields would both become "a_b"' in error


def test_the_deepest_json_is_flattened():
    assert only_here("[{flatten: {separator: ''}}]", '{"a":' * 800 + "1" + "}" * 800, 1) == ['{"' + "a" * 800 + '":1}']
