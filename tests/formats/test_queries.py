import pytest

from tests.support.formats import FLAGGED, error_of, in_both, our_results, problems_in, through

DOCUMENT = '{"s": "é", "n": [3, 1.5, 2], "o": {"z": 1, "a": null}, "big": 9007199254740993}'


@in_both
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"query": ".s # a comment"}, ['"é"']),
        ({"query": ".n[]"}, ["[3,1.5,2]"]),
        ({"query": ".n[] | select(. > 5)"}, []),
        ({"query": ".nothing"}, ["null"]),
        ({"query": "{id: .big}"}, ['{"id":9007199254740993}']),
        ({"query": "def twice: . * 2; .n | map(twice)"}, ["[6,3,4]"]),
        ({"query": ".o | to_entries | map(.key)"}, ['["a","z"]']),
        ({"query": "[$metadata.path, $ENV, env]"}, ['["payloads",{},{}]']),
        ({"query": ".s, .o", "output_raw": True}, ['é{"a":null,"z":1}']),
        ({"query": '""', "output_raw": True}, [""]),
        ({"query": ".[2:3]", "raw": True}, ['"s"']),
        ({"query": "1, .s + 1"}, [FLAGGED]),
        ({"query": ".s | halt_error"}, [FLAGGED]),
        ({"query": "halt"}, [FLAGGED]),
    ],
)
async def test_jq(results, fields, expected):
    assert await results([{"jq": fields}], [DOCUMENT]) == [e if e == FLAGGED else e.encode() for e in expected]


@in_both
async def test_jmespath(results):
    query = "n | sort(@) | {least: @[0], all: to_string(@)}"
    expected = [b'{"all":"[1.5,2,3]","least":1.5}', FLAGGED, FLAGGED]
    assert await results([{"jmespath": {"query": query}}], [DOCUMENT, '{"n": 1}', "no"]) == expected
    assert await results([{"jmespath": {"query": "s"}}], [DOCUMENT, "{}"]) == ['"é"'.encode(), b"null"]


async def test_jmespath_keeps_big_integers():
    assert await our_results([{"jmespath": {"query": "big"}}], [DOCUMENT]) == [b"9007199254740993"]


async def test_a_string_result_is_still_json():
    assert (await through([{"jq": {"query": ".s"}}, {"jq": {"query": "length"}}], DOCUMENT)).values == [1]


@pytest.mark.parametrize(("payload", "cause"), [("1,2", "not JSON"), ("", "empty"), ("[1]", "Cannot index array")])
async def test_jq_names_the_cause(payload, cause):
    assert cause in await error_of([{"jq": {"query": ".a"}}], payload)


@pytest.mark.parametrize(
    ("name", "query", "cause"),
    [
        ("jq", ".a |\n map(", "line 2"),
        ("jq", ".a) | (.b", "syntax error"),
        ("jq", "lenght", "lenght/0 is not defined"),
        ("jq", "", "empty"),
        ("jmespath", "a[", "Incomplete expression"),
        ("jmespath", "a.lenght(@)", 'did you mean "length"'),
        ("jmespath", "a[1:].join(@)", "takes 2 argument"),
    ],
)
def test_bad_query_is_a_config_error(name, query, cause):
    assert cause in problems_in({name: {"query": query}})


@in_both
async def test_xml(results):
    document = '<a id="7"><b>1</b><b>true</b><c/></a>'
    expected = [b'{"a":{"-id":"7","b":["1","true"],"c":""}}', FLAGGED]
    assert await results([{"xml": {"operator": "to_json"}}], [document, "<a><b>"]) == expected
    expected = [b'{"a":{"-id":7,"b":[1,true],"c":""}}']
    assert await results([{"xml": {"operator": "to_json", "cast": True}}], [document]) == expected
