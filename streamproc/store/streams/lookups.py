"""A table in memory, by key."""

from pathlib import Path

from streamproc.core import json
from streamproc.core.errors import FatalError
from streamproc.core.values import Value
from streamproc.store.streams.fields import TIMESTAMP
from streamproc.store.streams.reading import open_reader
from streamproc.store.streams.segments import read_rows


def key_of(value: Value) -> str | None:
    """Keys match by their text, so that the 7 of a JSON message finds the "7" of a CSV file."""
    return None if value is None else json.to_text(value)


class KeyedTable:
    """The latest row for each value of one column."""

    def __init__(self, data_dir: Path, name: str, column: str) -> None:
        self._data_dir = data_dir
        self._name = name
        self.column = column
        self._files: set[str] = set()
        self.rows: dict[str | None, tuple[int, dict[str, Value]]] = {}
        """Each with the time at which it was written."""

    @property
    def lacks_column(self) -> bool:
        return bool(self._files) and not self.rows

    def refresh(self) -> bool:
        """Catch up with the store, reading only new segments if none has gone. Returns whether the table exists."""
        with open_reader(self._data_dir) as reader:
            if (kind := reader.kind_of(self._name)) == "stream":
                raise FatalError(f'"{self._name}" is a stream, and lookup needs a table; fill one with a table output')
            segments = reader.segments(self._name)
            files = {segment.file for segment in segments}
            known, rows = (self._files, self.rows) if self._files <= files else (set(), {})
            for segment in segments:
                if segment.file not in known:
                    stored = read_rows(reader.folder, segment)
                    times = stored[TIMESTAMP].cast("int64")
                    for time, row in zip(times.to_pylist(), map(json.decode, stored["event"].to_pylist()), strict=True):
                        key = key_of(row.get(self.column))
                        if key is not None and (key not in rows or rows[key][0] <= time):
                            rows[key] = time, row
        self._files, self.rows = files, rows
        return kind is not None
