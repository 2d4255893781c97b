"""Which files to follow, as they appear, are renamed, copied, truncated and deleted."""

import os
import re
import stat
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from streamproc.clients.files.descriptors import BLOCK_SIZE
from streamproc.clients.files.globs import matching
from streamproc.clients.files.growing import GrowingFile, Identity, Mark, identity_of
from streamproc.plugin import Context, FatalError
from streamproc.store.database import StateError
from streamproc.store.offsets import Offsets, Position

LINGER = 30.0
"""Seconds for which a file that was rotated away must be quiet. Its writer may not have noticed yet."""

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")


class FollowedFiles:
    def __init__(self, pattern: str, offsets: Offsets, context: Context) -> None:
        self._pattern = pattern
        self._offsets = offsets
        self._context = context
        self._files: dict[str, GrowingFile] = {}
        self._identities: set[Identity] = set()
        self._newest: dict[str, int] = {}
        """For each name, the time of the latest write that was seen under it."""
        self._quiet_since: dict[GrowingFile, tuple[int, float]] = {}

    def start(self, at_end: bool) -> None:
        saved = self._offsets.load()
        if saved is not None:
            self._resume(saved)
        self._discover(at_end and saved is None)
        self._offsets.save()
        if not self._files:
            self._context.log.warn_once(f"no file matches {self._pattern} yet")

    def refresh(self) -> list[GrowingFile]:
        """The files to read now; of those that have had one name, the oldest first."""
        for key, file in list(self._files.items()):
            self._note(file.path, file.modified)
            if not file.is_intact():
                self._after_truncation(key, file)
            elif self.is_over(file) and file.is_settled and file.offset == os.fstat(file.descriptor).st_size:
                self._drop(key)
        matched, now = self._discover(), self._context.clock.elapsed()
        quiet_since, self._quiet_since = self._quiet_since, {}
        for file in self._files.values():
            if file.identity not in matched:
                size = os.fstat(file.descriptor).st_size
                old_size, since = quiet_since.get(file, (size, now))
                self._quiet_since[file] = size, since if size == old_size else now
        self._save()
        return sorted(
            self._files.values(), key=lambda file: (file.identity in matched, os.fstat(file.descriptor).st_mtime_ns)
        )

    def is_over(self, file: GrowingFile) -> bool:
        """Whether nothing more is expected in it, not even the end of its last line."""
        size, since = self._quiet_since.get(file, (-1, 0.0))
        return self._context.clock.elapsed() - since >= LINGER and size == os.fstat(file.descriptor).st_size

    def close(self) -> None:
        for file in self._files.values():
            os.close(file.descriptor)

    def _resume(self, saved: dict[str, Position]) -> None:
        moved = {}
        for key, position in saved.items():
            self._note(position.path, position.modified)
            if (descriptor := self._find_original(position)) is None:
                moved[key] = position
            else:
                self._follow(position.path, descriptor, position.offset, key)
        # Only now, so that a file with a position of its own is not taken for the copy of another.
        for key, position in moved.items():
            if (descriptor := self._find_copy(position)) is None:
                self._offsets.set(key, None)
                self._context.log.warn(
                    f"{position.path} was truncated, removed or compressed since the last run; "
                    f"anything that it held past byte {position.offset} cannot be read"
                )
            else:
                self._follow(position.path, descriptor, position.offset, key)

    def _after_truncation(self, key: str, file: GrowingFile) -> None:
        if (copy := self._find_copy(file.position)) is None:
            self._context.log.warn(f"{file.path} was truncated and no copy is beside it; reading it from the start")
            self._drop(key)
        else:
            self._identities.discard(file.identity)
            file.continue_in(copy)
            self._identities.add(file.identity)

    def _discover(self, at_end: bool = False) -> set[Identity]:
        if Path(self._pattern).is_dir():
            raise FatalError(f"cannot follow {self._pattern}: it is a folder; use a glob such as {self._pattern}/*.log")
        matches = _regular(matching(self._pattern))
        unread = {file.identity for file in self._files.values() if file.offset == 0}
        for path, status in matches.items():
            is_new = identity_of(status) not in self._identities
            newest = self._newest.get(path)
            # A file of which nothing was read shows no sign of having been copied and truncated.
            if newest is not None and (is_new or (identity_of(status) in unread and status.st_mtime_ns > newest)):
                for missed, its_status in _regular(_rotations_of(path)).items():
                    if its_status.st_mtime_ns > newest and (descriptor := self._open(missed)) is not None:
                        self._follow(path, descriptor, 0)
            if path.endswith(_COMPRESSED):
                self._context.log.warn_once(f"not following {path}, which is compressed; the file input reads it")
            elif is_new and (descriptor := self._open(path)) is not None:
                self._follow(path, descriptor, _last_line_end(descriptor) if at_end else 0)
        return set(map(identity_of, matches.values()))

    def _find_original(self, position: Position) -> int | None:
        def candidates() -> Iterable[str]:
            yield position.path
            # With nothing read there is no digest to tell a reused inode by, so the name has to be a likely one.
            yield from _beside(position.path) if position.offset else _rotations_of(position.path)
            yield from matching(self._pattern)

        same = (
            path for path in candidates() for status in _regular([path]).values() if status.st_ino == position.inode
        )
        return self._first_holding(position, same)

    def _find_copy(self, position: Position) -> int | None:
        candidates = _regular([position.path, *_rotations_of(position.path)])
        return self._first_holding(position, reversed(candidates)) if position.offset else None

    def _first_holding(self, position: Position, paths: Iterable[str]) -> int | None:
        for path in paths:
            if (descriptor := self._open(path)) is not None:
                if Mark.at(descriptor, position.offset).digest == position.digest:
                    return descriptor
                os.close(descriptor)
        return None

    def _open(self, path: str) -> int | None:
        """None if the file has gone, or is already followed."""
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            if identity_of(os.fstat(descriptor)) not in self._identities:
                return descriptor
            os.close(descriptor)
        return None

    def _follow(self, path: str, descriptor: int, offset: int, key: str = "") -> None:
        key = key or uuid.uuid4().hex
        file = self._files[key] = GrowingFile(path, descriptor, offset, partial(self._delivered, key))
        self._identities.add(file.identity)
        self._offsets.set(key, file.position)

    def _drop(self, key: str) -> None:
        file = self._files.pop(key)
        os.close(file.descriptor)
        self._identities.discard(file.identity)
        self._offsets.set(key, None)

    def _note(self, path: str, modified: int) -> None:
        self._newest[path] = max(modified, self._newest.get(path, modified))

    def _delivered(self, key: str, position: Position) -> None:
        if key in self._files:
            self._offsets.set(key, position)
            self._save()

    def _save(self) -> None:
        # A full disk must not stop delivery. The changes are kept for the next try, and the last try is fatal.
        try:
            self._offsets.save()
        except StateError as error:
            self._context.log.warn_once(f"{error}. Until this is mended, a restart will repeat lines")


def _regular(paths: Iterable[str]) -> dict[str, os.stat_result]:
    """Those that are regular files, the oldest first."""
    found = {}
    for path in paths:
        with suppress(FileNotFoundError):
            if stat.S_ISREG((status := Path(path).stat()).st_mode):
                found[path] = status
    return dict(sorted(found.items(), key=lambda item: item[1].st_mtime_ns))


def _beside(path: str) -> list[str]:
    # A log that is reached through a link is rotated where it really is.
    try:
        return [str(other) for other in Path(path).resolve().parent.iterdir()]
    except FileNotFoundError:
        return []


def _rotations_of(path: str) -> list[str]:
    """For `app.log`: `app.log.1`, `app.log-20270104`, `app.log.old`, `app-2027-01-04.log` and the like."""
    real = Path(path).resolve()
    name, stem, suffix = map(re.escape, (real.name, real.stem, real.suffix))
    rotated = re.compile(rf"{name}[._-](\d[\d._T:-]*|old|bak)|{stem}(\.\d+|[._-]\d{{4}}-?\d\d-?\d\d[\d._T:-]*){suffix}")
    return [other for other in _beside(path) if rotated.fullmatch(Path(other).name)]


def _last_line_end(descriptor: int) -> int:
    end = os.fstat(descriptor).st_size
    while end:
        start = max(0, end - BLOCK_SIZE)
        if (newline := os.pread(descriptor, end - start, start).rfind(b"\n")) >= 0:
            return start + newline + 1
        end = start
    return 0
