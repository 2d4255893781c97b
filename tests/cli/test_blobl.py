import re

import pytest

from streamproc.bloblang import Mapping
from streamproc.core.message import Message
from streamproc.core.scope import Scope
from tests.support.running import ROOT, streamproc, write_config

GUIDE = re.findall(r"^```coffee\n(.*?)^```", (ROOT / "docs/bloblang.md").read_text(), re.S | re.M)


@pytest.mark.parametrize("example", GUIDE, ids=lambda example: example[:20])
def test_each_example_in_the_guide_holds(example):
    given, result = re.search(r"^# in:  (.*)\n# out: (.*)", example, re.M).groups()
    assert Mapping.parse(example).bind(Scope()).map(Message(given.encode())).data.decode() == result


def test_a_failed_line_is_reported_and_a_deleted_one_is_left_empty():
    lines = b'\xef\xbb\xbf{"n":1}\r\n{"n":"x"}\n{"n":0}\nprose\n{"n":2}'
    done = streamproc("blobl", "root = if this.n == 0 { deleted() } else { [this.n * 2] }", stdin=lines)
    assert (done.returncode, done.stdout) == (0, b"[2]\n\n[4]\n")
    assert re.findall(rb"^stdin:(\d): error", done.stderr, re.M) == [b"2", b"4"]


def test_raw_lines_are_bytes_and_counters_carry_on():
    done = streamproc("blobl", "--raw", "root = [this.type(), this.string(), counter()]", stdin="{}\nb\n")
    assert done.stdout == '["bytes","{}",1]\n["bytes","b",2]\n'


def test_pretty_indents_values_but_not_text():
    done = streamproc("blobl", "-p", 'root = if this.exists("v") { this.v }', stdin='{"v":[1]}\n{"v":"[1]"}\n{"a":1}\n')
    assert done.stdout == '[\n  1\n]\n[1]\n{\n  "a": 1\n}\n'


def test_a_file_imports_from_its_own_folder():
    write_config("map twice { root = this * 2 }", "maps/twice.blobl")
    mapping = write_config('import "twice.blobl"\nroot = this.apply("twice")', "maps/main.blobl")
    assert streamproc("blobl", "-f", mapping, stdin="4\n").stdout == "8\n"


def test_a_mistake_is_placed_in_the_file():
    done = streamproc("blobl", "-f", write_config("root = this\nroot.a = this.a.upercase()\n", "m.blobl"))
    assert done.returncode == 1
    assert 'm.blobl:2:17: error: there is no method "upercase"' in done.stderr
    assert '^^^^^^^^ did you mean "uppercase"?' in done.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["root = 1", "-f", "m.blobl"], "give one mapping"),
        (["-f", "m.blobl"], "cannot read m.blobl: No such file"),
        (["root = this", "--max-token-length", "3"], "line 2 of stdin is longer than 3 bytes"),
    ],
)
def test_bad_use_is_refused(arguments, complaint):
    done = streamproc("blobl", *arguments, stdin="123\n1234\n")
    assert done.returncode != 0
    assert complaint in done.stderr
