"""Reading files one after another, and deleting those that are delivered."""

import os
import stat
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Annotated, ClassVar

from streamproc.clients.files.descriptors import read_blocks
from streamproc.clients.files.globs import is_glob, matching
from streamproc.clients.files.progress import FileProgress
from streamproc.core.values import NANOS
from streamproc.plugin import (
    Ack,
    ByteStream,
    Chunks,
    Context,
    Failures,
    FatalError,
    ReplayingInput,
    Timestamp,
    Within,
)


class FilesInput(ReplayingInput):
    """An input that reads whole files. Implement `scan`."""

    rereads: ClassVar[bool] = True

    paths: Annotated[list[str], Within(1)]
    """The files. Globs, `**` included, are expanded each time the input opens."""

    delete_on_finish: bool = False
    """Delete each file once all its messages are delivered, unless it has changed since it was opened."""

    def scan(self, stream: ByteStream, context: Context) -> Chunks:
        raise NotImplementedError

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Chunks]:
        yield self._read(self._expand(context), context)

    def _expand(self, context: Context) -> list[str]:
        found: list[str] = []
        for pattern in self.paths:
            matches = matching(pattern)
            if not matches and not is_glob(pattern):
                missing = f"there is no such file in {Path.cwd()}"
                if not self.delete_on_finish:
                    raise FatalError(f"cannot read {pattern}: {missing}; check paths")
                # A job that is run again after a crash has already deleted its first files.
                context.log.warn_once(f"passing over {pattern}: {missing}")
            found += matches
        if not found:
            context.log.warn_once(f"no file matches {', '.join(self.paths)}")
        return list(dict.fromkeys(found))

    async def _read(self, paths: list[str], context: Context) -> Chunks:
        progress = FileProgress(paths, context)
        for path in paths:
            try:
                # Without O_NONBLOCK, opening a named pipe would stall everything until it had a writer.
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                try:
                    chunks = progress.following(self._chunks_of(path, descriptor, context), descriptor)
                    async with aclosing(chunks):
                        async for chunk in chunks:
                            yield chunk
                finally:
                    os.close(descriptor)
            except OSError as error:
                raise FatalError(f"cannot read {path}: {error.strerror}") from None

    def _chunks_of(self, path: str, descriptor: int, context: Context) -> Chunks:
        status = os.fstat(descriptor)
        seconds = int(status.st_mtime)
        meta = {"path": path, "mod_time_unix": seconds, "mod_time": str(Timestamp(seconds * NANOS))}
        chunks = self.scan(ByteStream(read_blocks(descriptor), path, meta), context)
        if self.delete_on_finish and stat.S_ISREG(status.st_mode):
            return _deleting(chunks, Path(path), status, context)
        return chunks


async def _deleting(chunks: Chunks, path: Path, opened: os.stat_result, context: Context) -> Chunks:
    def delete(failures: Failures) -> None:
        if failures:
            return
        try:
            now = path.stat()
            if (now.st_ino, now.st_size, now.st_mtime_ns) == (opened.st_ino, opened.st_size, opened.st_mtime_ns):
                path.unlink()
            else:
                context.log.warn(f"keeping {path}, which changed while it was being read")
        except OSError as error:
            context.log.error(f"cannot delete {path}: {error.strerror}")

    def settled(failures: Failures) -> None:
        for error in failures.values():
            whole.fail([0], error)
        whole.release()

    # Reading is the first hold and each chunk another, so a file that is not read to its end is never deleted.
    whole = Ack(delete)
    async with aclosing(chunks):
        chunk = await anext(chunks, None)
        if chunk is None:
            whole.release()
        while chunk is not None:
            whole.hold()
            current = chunk.under(Ack(settled))
            # One chunk ahead, so that the end is known even if a stop comes with the last message.
            try:
                chunk = await anext(chunks, None)
            except (FatalError, OSError):
                yield current
                raise
            if chunk is None:
                whole.release()
            yield current
