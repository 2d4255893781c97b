import asyncio
import itertools
import os
import shutil
from pathlib import Path

import pytest

from tests.support.running import Run, on_virtual_time, run
from tests.support.virtual_time import VirtualClock

LOG = Path("app.log")
_seconds = itertools.count(1_000_000)


def touch(path):
    # Real rotations are further apart than the file system's clock ticks.
    os.utime(path, (now := next(_seconds), now))


def append(text, path=LOG):
    with Path(path).open("a") as file:
        file.write(text)
    touch(path)


def rename(to="app.log.1"):
    LOG.rename(to)
    append("")


def copy_truncate(to="app.log.1"):
    shutil.copy(LOG, to)
    touch(to)
    os.truncate(LOG, 0)
    touch(LOG)


each_rotation = pytest.mark.parametrize("rotate", [rename, copy_truncate])
each_path = pytest.mark.parametrize("path", ["app.log", "app.log*"])


def tail(*steps, path="app.log", fields="", seconds=5):
    """Follow `path`, and take one of `steps` between each two polls."""

    async def scenario():
        running = Run.of(f"input: {{file_tail: {{path: '{path}', {fields}}}}}", VirtualClock())
        for number, step in enumerate(steps):
            asyncio.get_running_loop().call_later(number + 0.5, step)
        return await running.finish(stop_after=seconds)

    return on_virtual_time(scenario())


def test_lines_with_metadata_and_an_unfinished_line_waits():
    append("\ufeff1\r\n\n2")
    result = tail(lambda: None, lambda: append("3\n"))
    assert result.values == [1, 23]
    assert result.messages[1].meta == {"file_tail_path": "app.log", "file_tail_position": "10"}


def test_next_run_goes_on_where_this_one_stopped():
    append("1\n2\n3")
    assert tail(fields="line_buffer: 1").values == [1, 2]
    append("4\n")
    assert tail().values == [34]
    assert tail().values == []


def test_offset_stops_at_the_last_delivered_line():
    append("1\n\n2\n3\n4\n5\n")
    config = "input: {read_until: {max_messages: 2, idle_timeout: 3s, input: {file_tail: {path: app.log}}}}"
    assert [run(config).values for _ in range(3)] == [[1, 2], [3, 4], [5]]


def test_end_applies_to_the_first_run_alone():
    append("1\n2")
    assert tail(lambda: append("3\n"), path="*.log", fields="start_position: end").values == [23]
    append("4\n")
    append("5\n", "new.log")
    assert tail(path="*.log", fields="start_position: end").values == [4, 5]


def test_file_that_appears_after_an_empty_first_run_is_read_whole():
    assert "no file matches" in tail(fields="start_position: end").log
    append("1\n")
    assert tail(fields="start_position: end").values == [1]


@each_path
@each_rotation
@pytest.mark.parametrize("first", ["1\n", ""])
@pytest.mark.parametrize("while_down", [True, False])
def test_two_rotations_between_two_looks_lose_and_repeat_nothing(path, rotate, first, while_down):
    def rotations():
        append("2\n")
        rotate()
        append("3\n")
        Path("app.log.1").rename("app.log.2")
        rotate()
        append("4\n5\n6\n")

    append("0\n", "app.log.3" if path == "app.log" else "other")
    append(first)
    if while_down:
        values = tail(path=path).values
        rotations()
        values += tail(path=path).values
    else:
        values = tail(rotations, path=path).values
    assert values == [1] * bool(first) + [2, 3, 4, 5, 6]
    assert tail(path=path, seconds=100).values == []
    assert tail(path=path).values == []


def test_writer_may_go_on_in_the_renamed_file_and_its_last_line_is_not_lost():
    append("1\n")
    result = tail(rename, lambda: append("2\n3", "app.log.1"), lambda: append("4\n"), seconds=60)
    assert result.values == [1, 2, 4, 3]
    assert tail().values == []


def test_truncation_is_seen_even_if_the_file_has_grown_past_the_offset():
    append("1\n")
    result = tail(lambda: LOG.write_text("22\n33\n"))
    assert result.values == [1, 22, 33]
    assert "was truncated" in result.log
    LOG.write_text("444\n555\n")
    assert tail().values == [444, 555]


def test_zeros_that_a_truncation_leaves_under_a_writer_are_not_data():
    with LOG.open("wb", buffering=0) as writer:
        writer.write(b"11111\n")
        assert tail(lambda: os.truncate(LOG, 0), lambda: writer.write(b"2\n")).values == [11111, 2]


def test_long_line_that_arrives_slowly():
    append("x" * 200_000)
    assert tail(lambda: append("y" * 200_000), lambda: append("\n")).payloads == [b"x" * 200_000 + b"y" * 200_000]


def test_what_cannot_be_followed_is_refused():
    LOG.write_text("one\n", "utf-16")
    assert "UTF-16" in run("input: {file_tail: {path: app.log}}", fails=True).error
    assert "it is a folder" in run("input: {file_tail: {path: .}}", fails=True).error


def test_two_inputs_do_not_share_one_offset():
    append("1\n")
    config = "input: {broker: {inputs: [{file_tail: {path: app.log}}, {%s file_tail: {path: app.log}}]}}"
    assert run(config % "label: second,", stop_after=2).values == [1, 1]
    assert "its own label" in run(config % "", stop_after=2, fails=True).error
