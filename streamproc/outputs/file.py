import errno
import os
import stat
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from streamproc.clients.files.codecs import LINES, Codec
from streamproc.clients.files.descriptors import write_all
from streamproc.plugin import (
    Chunk,
    Context,
    Failures,
    FatalError,
    Interpolation,
    MappingError,
    Output,
    PartlyFailed,
    Undeliverable,
    Writer,
)

_LASTING = {errno.EACCES, errno.EPERM, errno.EROFS, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENOENT}
_LASTING |= {errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL}


class File(Output, name="file"):
    """Append messages to files, making folders as needed.

    On a full disk no part of a message is left behind, and the write is tried again. If a file does not end with
    its delimiter, one is added first, so that the next message stands alone.
    """

    path: Interpolation
    """The file for each message. What a message fills in cannot lead out of the folder written before it."""

    codec: Codec = LINES
    """What follows each message: `lines`, `append` (nothing), or `delim:` and a delimiter. With `all-bytes`,
    each message replaces the file."""

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Writer]:
        with closing(_Files(self, context)) as files:
            yield Writer(files.write)


class _Files:
    def __init__(self, settings: File, context: Context) -> None:
        self._codec = settings.codec
        self._constant = settings.path.constant
        self._path = settings.path.bind(context)
        prefix = settings.path.source.partition("${!")[0]
        self._folder = _absolute(prefix.rpartition("/")[0] + "/" if "/" in prefix else ".") if prefix else None
        self._open: tuple[str, int] | None = None

    async def write(self, chunk: Chunk) -> None:
        if self._constant is not None:
            await self._write_to(self._constant, chunk)
            return
        failures: Failures = {}
        by_path: dict[str, list[int]] = defaultdict(list)
        for index, arguments in enumerate(chunk.in_batches()):
            try:
                by_path[self._path.text(*arguments)].append(index)
            except MappingError as error:
                failures[index] = Undeliverable(f"cannot work out the path for a message: {error}")
        for path, indexes in by_path.items():
            try:
                self._check(path)
                await self._write_to(path, chunk.with_only(indexes))
            except (OSError, FatalError) as error:
                failures |= dict.fromkeys(indexes, error)
        if failures:
            raise PartlyFailed(failures)

    def _check(self, path: str) -> None:
        if "\0" in path or (self._folder and not _absolute(path).is_relative_to(self._folder)):
            raise Undeliverable(f"a message gives the path {path!r}, which is not inside {self._folder or '/'}")

    async def _write_to(self, path: str, chunk: Chunk) -> None:
        overwrites = self._codec.overwrites
        try:
            if overwrites or self._open is None or self._open[0] != path or _is_deleted(self._open[1]):
                self.close()
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                flags = os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | (os.O_TRUNC if overwrites else os.O_APPEND)
                self._open = path, os.open(path, flags, 0o666)
                if _lacks_ending(path, self._codec.delimiter):
                    await write_all(self._open[1], self._codec.delimiter)
            await write_all(self._open[1], chunk.payloads()[-1] if overwrites else self._codec.encode(chunk))
        except OSError as error:
            self.close()
            if error.errno in _LASTING:
                lasting = Undeliverable if self._constant is None else FatalError
                raise lasting(f"cannot write {path}: {error.strerror}") from None
            raise OSError(error.errno, error.strerror, path) from None

    def close(self) -> None:
        if self._open is not None:
            os.close(self._open[1])
            self._open = None


def _is_deleted(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 0


def _lacks_ending(path: str, delimiter: bytes) -> bool:
    """Whether the file stops in the middle of a message, as a killed writer may leave it."""
    if not delimiter or not Path(path).is_file() or not os.access(path, os.R_OK):
        return False
    with Path(path).open("rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - len(delimiter)))
        return size > 0 and file.read(len(delimiter)) != delimiter


def _absolute(path: str) -> Path:
    # Not `resolve`: links that the user put in the folder are theirs to follow.
    return Path(os.path.normpath(Path(path).absolute()))
