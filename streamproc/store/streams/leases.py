"""Who is using the store. A lease is a locked file, so it ends with its process, however that ends."""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path


class Lease:
    def __init__(self, folder: Path, purpose: str) -> None:
        folder.mkdir(exist_ok=True)
        while True:
            self.path = folder / f"{purpose}-{uuid.uuid4().hex[:16]}"
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            # Until it was locked it looked abandoned, and may have been cleared away.
            if os.fstat(self._descriptor).st_nlink:
                return
            os.close(self._descriptor)

    def close(self) -> None:
        self.path.unlink(missing_ok=True)
        os.close(self._descriptor)


def leases(folder: Path) -> Iterator[tuple[str, bool]]:
    """The name of each lease, and whether it is held. One that is not is removed once the caller moves on."""
    for path in list(folder.glob("*-*")):
        try:
            file = path.open("rb")
        except FileNotFoundError:
            continue
        with closing(file):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield path.name, True
            else:
                yield path.name, False
                path.unlink(missing_ok=True)


@contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Wait until no other thread or process is inside such a block."""
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
