import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from streamproc.store import database
from streamproc.store.database import StateError, open_database
from tests.support.running import run

DATA = Path("data")


def test_nothing_is_made_until_state_is_needed():
    Path("in").write_text("1\n")
    run("input: {file: {paths: [in]}}")
    assert list(Path().iterdir()) == [Path("in")]


def test_newer_format_is_refused():
    with open_database(DATA), closing(sqlite3.connect(DATA / "state.db")) as other:
        assert other.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        other.execute("PRAGMA user_version = 99")
    with pytest.raises(StateError, match=r"format version 99.*upgrade"), open_database(DATA):
        pass


def test_older_format_is_brought_up_to_date_with_its_rows(monkeypatch):
    with open_database(DATA) as state, state.transaction() as sql:
        sql.execute("INSERT INTO tails VALUES ('kept')")
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, ["CREATE TABLE later AS SELECT * FROM tails"]])
    with open_database(DATA) as state, state.transaction() as sql:
        assert sql.execute("SELECT * FROM later").fetchall() == [("kept",)]


def test_many_connections_can_make_and_write_it_at_once():
    def add(_):
        with open_database(DATA) as state, state.transaction() as sql:
            (count,) = sql.execute("SELECT count(*) FROM tails").fetchone()
            sql.execute("INSERT INTO tails VALUES (?)", [count])
            return count

    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(add, range(12))) == list(range(12))


def test_damaged_file_is_explained():
    DATA.mkdir()
    (DATA / "state.db").write_text("not a database" * 100)
    with pytest.raises(StateError, match=r"cannot keep state in data/state\.db"), open_database(DATA):
        pass
