import json
import sys

import pytest

from streamproc.processors import vrl
from tests.support.flows import only_here
from tests.support.running import problems, streamproc, write_config

needs_vrl = pytest.mark.skipif(sys.version_info >= (3, 13), reason="pyvrl has no wheel for this Python")
REASON = {"catch": [{"mapping": "root = error()"}]}


def remapped(program, lines, before=(), after=()):
    return only_here(json.dumps([*before, {"vrl": program}, *after]), lines, batch=1)


@needs_vrl
class TestRunning:
    def test_the_result_is_the_event_and_not_the_last_expression(self):
        assert remapped(".b = upcase!(.a)\ndel(.a) # done", '{"a":"é"}') == ['{"b":"É"}']

    @pytest.mark.parametrize("line", ['{"a":[1,1.5,true,null,"",{}],"b":9223372036854775807}', '"text"', "null", "[1]"])
    def test_values_pass_unchanged(self, line):
        assert remapped(".", line) == [line]

    def test_abort_drops_and_an_error_flags(self):
        program = 'if .n == 1 { abort }\n.seen = true\nif .n == 2 { abort "two" }\n.n = to_int!(.n)'
        lines = '{"n":1} {"n":2} {"n":"x"} oops {"n":"4"}'
        assert remapped(program, lines) == ['{"n":2}!', '{"n":"x"}!', "oops!", '{"n":4,"seen":true}']
        two, not_a_number, *_ = remapped(program, lines, after=[REASON])
        assert two == "two"
        assert not_a_number.startswith('function call error for "to_int" on line 4: ')

    @pytest.mark.parametrize("program", ["abort", "for_each([1]) -> |_i, _v| { abort }"])
    def test_abort_anywhere(self, program):
        assert remapped(program, "{}") == []

    def test_timestamps_cross_as_text(self):
        before = [{"mapping": 'root.t = "2027-01-01T00:00:00Z".ts_parse("2006-01-02T15:04:05Z07:00")'}]
        after = [{"mapping": "root = [this.t, this.t.type()]"}]
        assert remapped('.t = parse_timestamp!(.t, "%+")', "{}", before, after) == ['["2027-01-01T00:00:00Z","string"]']

    def test_metadata_is_read_and_written(self):
        before = [{"mapping": 'meta = {"a": "x", "gone": 1, "raw": "z".bytes()}'}]
        after = [{"mapping": "root = [this, @.keys().sort(), @b, @raw.type()]"}]
        result = remapped("if .n == 0 { abort }; .a = %a; %b = .n; del(%gone)", '{"n":0} {"n":1}', before, after)
        assert result == ['[{"a":"x","n":1},["a","b","raw"],1,"bytes"]']

    def test_values_that_vrl_cannot_hold_flag_their_message_only(self):
        lines = '{"n":9223372036854775808} {"n":999999999999999} {"n":0}'
        large, late, fine = remapped('. = from_unix_timestamp!(.n, "milliseconds")', lines, after=[REASON])
        assert "64 bits" in large
        assert "year 33658 is out of range" in late
        assert fine == '"1970-01-01T00:00:00Z"'

    def test_before_or_after_flattening(self):
        line, flatten = '{"a":{"b":1}}', [{"flatten": {}}]
        assert remapped(".c.d = .a.b", line, after=flatten) == ['{"a_b":1,"c_d":1}']
        assert remapped(".c = .a_b", line, before=flatten) == ['{"a_b":1,"c":1}']


@needs_vrl
def test_validate_places_the_diagnostics_of_vrl():
    config = """
        pipeline:
          processors:
            - vrl: |
                .a = "é"
                .b = upcase(.b)
            - vrl: .c = downcas("X")
        """
    done = streamproc("validate", write_config(config))
    assert done.returncode == 1
    report = done.stdout + done.stderr
    assert "config.yaml:5:14: error: unhandled fallible assignment (VRL E103)" in report
    assert "`upcase!(.b)`" in report
    assert "config.yaml:6:17: error: call to undefined function (VRL E105)" in report
    assert '^^^^^^^ undefined function; did you mean "downcase"?' in report


@needs_vrl
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (" ", "it is empty"),
        (".a = (", "unexpected end of program"),
        ("if .a == 1 { return . }", "return is not supported"),
        ("[" * 5000 + "]" * 5000, "nested more than 80 levels"),
    ],
    ids=["empty", "unfinished", "return", "deep"],
)
def test_programs_that_cannot_run_are_refused(program, expected):
    assert expected in problems(json.dumps({"pipeline": {"processors": [{"vrl": program}]}}))


@needs_vrl
def test_the_word_return_is_no_statement():
    assert remapped('.return = "return" # return', "{}") == ['{"return":"return"}']


@pytest.mark.parametrize(
    ("newest", "expected"),
    [((9, 0), "which is not installed"), ((3, 1), "exists for Python up to 3.1, and this is 3.")],
)
def test_without_the_extra(monkeypatch, newest, expected):
    monkeypatch.setattr(vrl, "_EXTRA", vrl._EXTRA._replace(module="absent_module"))
    monkeypatch.setattr(vrl, "_NEWEST_PYTHON", newest)
    report = problems("pipeline: {processors: [{vrl: .a = 1}]}")
    assert expected in report
    assert "pip install 'streamproc[vrl]'" in report
