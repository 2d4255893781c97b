from pathlib import Path

import pytest

from tests.support.running import run


def through(lines, *processors):
    Path("in.txt").write_bytes(lines)
    return run(f"input: {{file: {{paths: [in.txt]}}}}\npipeline: {{processors: [{', '.join(processors)}]}}")


@pytest.mark.parametrize("name", ["mapping", "bloblang"])
def test_root_starts_empty(name):
    assert through(b'{"a":1,"b":2}\n', f"{{{name}: root.c = this.a}}").payloads == [b'{"c":1}']


def test_mutation_starts_from_the_message():
    assert through(b'{"b":2,"a":1}\n', "{mutation: root.c = root.a}").payloads == [b'{"a":1,"b":2,"c":1}']


def test_untouched_payload_leaves_byte_for_byte():
    lines = b'{ "b": 1.50, "a": 1 }\nnot json \xff\n'
    assert through(lines, "{mapping: meta seen = true}", "{noop: {}}").payloads == lines.splitlines()


def test_failed_message_is_flagged_logged_counted_and_goes_on():
    result = through(
        b'{"n":1}\noops\n{"n":3}\n',
        "{label: double, mapping: root = this.n * 2}",
        """{mapping: 'root = if errored() { content().string() + " in " + error_source_label() }'}""",
    )
    assert result.payloads == [b"2", b"oops in double", b"6"]
    assert "not JSON" in result.log
    assert "label=double" in result.log
    assert "3 read, 3 written, 1 failed in a processor" in result.log


def test_deleted_messages_are_acknowledged():
    result = run("""
        input: {numbers: {count: 6}}
        pipeline: {processors: [{mapping: 'root = if this != 5 { deleted() }'}]}
    """)
    assert (result.values, result.record.acked) == ([5], [1, 2, 3, 4, 5, 6])
