from pathlib import Path

import pytest

from tests.support.running import problems, run


def writing(output, mapping="root = this", **options):
    return run(
        f"""
        input: {{numbers: {{count: 4}}}}
        pipeline: {{processors: [{{mapping: '{mapping}'}}]}}
        output: {{file: {output}}}
        """,
        **options,
    )


@pytest.mark.parametrize(
    ("codec", "expected"),
    [("lines", "old\n1\n2\n3\n4\n"), ("append", "old1234"), ("delim:;", "old;1;2;3;4;"), ("all-bytes", "4")],
)
def test_codecs(codec, expected):
    Path("out.txt").write_text("old")
    writing(f"{{path: out.txt, codec: '{codec}'}}")
    assert Path("out.txt").read_text() == expected


def test_payload_that_ends_in_a_newline_gets_no_second_one():
    writing("{path: out.txt}", r'root = if this == 2 { "two\n" } else if this == 3 { "" }')
    assert Path("out.txt").read_text() == "1\ntwo\n\n4\n"


def test_interpolated_path_makes_folders_and_keeps_order():
    writing("{path: 'out/${! this % 2 }/n.txt'}")
    assert [Path(f"out/{n}/n.txt").read_text() for n in (0, 1)] == ["2\n4\n", "1\n3\n"]


def test_message_cannot_lead_out_of_the_folder():
    result = writing("{path: 'out/${! content() }.txt'}", 'root = "../escaped"', fails=True)
    assert "not inside" in result.error
    assert not Path("escaped.txt").exists()
    assert result.record.acked == []


def test_path_that_can_never_be_written_ends_the_run():
    Path("taken").write_text("")
    assert "cannot write taken/out.txt" in writing("{path: taken/out.txt}", fails=True).error


def test_unknown_codec_is_a_config_error():
    assert "expected lines, append" in problems("output: {file: {path: a, codec: csv}}")
