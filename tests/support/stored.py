"""Looking into the store of streams."""

import json
from pathlib import Path

import duckdb

from streamproc.store.streams import open_reader

DATA = Path(".streamproc")


def select(stream, columns="*", start=None, end=None, data_dir=DATA):
    """Rows as tuples, sorted."""
    with open_reader(data_dir) as reader:
        snapshot = reader.snapshot(stream, start, end)
        return duckdb.execute(f"SELECT {columns} FROM ({snapshot.sql()}) ORDER BY ALL").fetchall() if snapshot else []


def column(stream, name="n", **options):
    with open_reader(options.get("data_dir", DATA)) as reader:
        if not any(info.rows for info in reader.streams() if info.name == stream):
            return []
    return [value for (value,) in select(stream, name, **options)]


def counts():
    with open_reader(DATA) as reader:
        return {info.name: info.rows for info in reader.streams()}


def files():
    return sorted((DATA / "streams" / "segments").glob("*"))


def lines(events, path="in.jsonl"):
    """Write events, or raw lines given as bytes, and return an input that reads them."""
    Path(path).write_bytes(b"".join((e if isinstance(e, bytes) else json.dumps(e).encode()) + b"\n" for e in events))
    return f"{{file: {{paths: [{path}]}}}}"
