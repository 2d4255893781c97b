import glob
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import field
from pathlib import Path
from typing import Annotated, ClassVar

from streamproc.clients.descriptors import read_blocks
from streamproc.core.values import NANOS
from streamproc.plugin import (
    ByteStream,
    Chunks,
    Context,
    FatalError,
    ReplayingInput,
    Scanner,
    Timestamp,
    Within,
)
from streamproc.scanners.lines import Lines


class File(ReplayingInput, name="file"):
    """Read files, one after another.

    Messages carry the metadata `path`, `mod_time` and `mod_time_unix`.
    """

    rereads: ClassVar[bool] = True

    paths: Annotated[list[str], Within(1)]
    """The files. Globs, `**` included, are expanded each time the input opens."""

    scanner: Scanner = field(default_factory=Lines)
    """How each file is cut into messages."""

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Chunks]:
        yield self._read(self._expand(context), context)

    def _expand(self, context: Context) -> list[str]:
        found: list[str] = []
        for pattern in self.paths:
            if Path(pattern).exists():
                found.append(pattern)
            elif glob.escape(pattern) == pattern:
                raise FatalError(f"cannot read {pattern}: there is no such file in {Path.cwd()}; check paths")
            else:
                matches = glob.glob(pattern, recursive=True, include_hidden=True)  # noqa: PTH207
                found += sorted(match for match in matches if not Path(match).is_dir())
        if not found:
            context.log.warn_once(f"no file matches {', '.join(self.paths)}")
        return list(dict.fromkeys(found))

    async def _read(self, paths: list[str], context: Context) -> Chunks:
        for path in paths:
            try:
                # Without O_NONBLOCK, opening a named pipe would stall everything until it had a writer.
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                try:
                    seconds = int(os.fstat(descriptor).st_mtime)
                    meta = {
                        "path": path,
                        "mod_time_unix": seconds,
                        "mod_time": str(Timestamp(seconds * NANOS)),
                    }
                    stream = ByteStream(read_blocks(descriptor), path, meta)
                    async with aclosing(self.scanner.scan(stream, context)) as chunks:
                        async for chunk in chunks:
                            yield chunk
                finally:
                    os.close(descriptor)
            except OSError as error:
                raise FatalError(f"cannot read {path}: {error.strerror}") from None
