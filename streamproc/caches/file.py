import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from streamproc.plugin import Cache, Context, Entries, Undeliverable


class File(Cache, name="file"):
    """Keep each entry as a file, whose path in a directory is the key. Nothing expires.

    A key that would lead out of the directory, by `..` or by a link, is refused.
    """

    directory: str
    """Where the files are. It is made when the first is written."""

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Entries]:
        yield _Files(self.directory)


class _Files(Entries):
    is_remote = True

    def __init__(self, directory: str) -> None:
        self._directory = Path(os.path.realpath(directory))

    def get(self, key: str) -> bytes | None:
        try:
            return self._path(key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self, key: str) -> bool:
        return self._path(key).is_file()

    def set(self, key: str, value: bytes, ttl: float | None = None) -> None:
        path = self._path(key)
        with _draft(path, value) as draft:
            draft.replace(path)

    def add(self, key: str, value: bytes, ttl: float | None = None) -> bool:
        path = self._path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            file = path.open("xb")
        except FileExistsError:
            return False
        try:
            with file:
                file.write(value)
        except OSError:
            path.unlink()
            raise
        return True

    def delete(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        if "\0" not in key:
            path = Path(os.path.realpath(self._directory / key.lstrip("/")))
            if self._directory in path.parents and not os.path.isdir(path):  # noqa: PTH112
                return path
        raise Undeliverable(f"the key {key!r} names no file inside {self._directory}")


@contextmanager
def _draft(path: Path, value: bytes) -> Iterator[Path]:
    """A file beside `path`, to move into its place, so that no reader sees half a value."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(value)
        yield draft
    finally:
        draft.unlink(missing_ok=True)
