import os
from pathlib import Path

from tests.support.running import run


def test_reads_globs_in_order_once_each_with_metadata():
    Path("logs/deep").mkdir(parents=True)
    for name in "logs/b.log", "logs/a.log", "logs/deep/c.log":
        Path(name).write_text(name + "\n")
    os.utime("logs/a.log", (86400, 86400))
    result = run("input: {file: {paths: ['logs/**/*.log', logs/a.log]}}")
    assert result.payloads == [b"logs/a.log", b"logs/b.log", b"logs/deep/c.log"]
    assert result.messages[0].meta == {"path": "logs/a.log", "mod_time_unix": 86400, "mod_time": "1970-01-02T00:00:00Z"}


def test_name_that_looks_like_a_glob_is_read():
    Path("data[1].txt").write_text("one\n")
    assert run("input: {file: {paths: ['data[1].txt']}}").payloads == [b"one"]


def test_missing_file_fails_before_anything_is_read():
    Path("here.txt").write_text("one\n")
    result = run("input: {file: {paths: [here.txt, gone.txt]}}", fails=True)
    assert "gone.txt" in result.error
    assert result.payloads == []


def test_folder_is_refused():
    Path("folder").mkdir()
    assert "Is a directory" in run("input: {file: {paths: [folder]}}", fails=True).error
