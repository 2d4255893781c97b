"""Log lines in a file, rotated as Bento rotates them."""

import gzip
import logging
import re
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

from streamproc.config.model import LogFile
from streamproc.core.clock import Clock
from streamproc.core.errors import FatalError, describe

ROTATE_AT_BYTES = 10 * 2**20
_STAMP = "%Y-%m-%dT%H-%M-%S.%f"


class LogFileHandler(logging.Handler):
    """Opens the file for each line, so there is nothing to close, and another program may move it away."""

    def __init__(self, settings: LogFile, clock: Clock) -> None:
        super().__init__()
        self._settings = settings
        self._clock = clock
        self._path = Path(settings.path).absolute()
        self._is_pruned = not settings.rotate
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.open("ab").close()
        except (OSError, ValueError) as error:
            raise FatalError(f"cannot write the log: {describe(error)}; check logger.file.path") from None

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record) + "\n"
        try:
            self._append(line)
            if not self._is_pruned:
                self._prune()
        except OSError as error:
            sys.stderr.write(f"cannot write the log ({describe(error)}): {line}")
        else:
            if record.levelno >= logging.CRITICAL:
                # Whoever started the run must learn why it ended.
                sys.stderr.write(line)

    def _append(self, line: str) -> None:
        with self._path.open("ab") as file:
            file.write(line.encode(errors="replace"))
            is_full = self._settings.rotate and file.seekable() and file.tell() >= ROTATE_AT_BYTES
        if is_full:
            self._rotate()

    def _rotate(self) -> None:
        path, now = self._path, self._clock.now().datetime().astimezone(UTC)
        backup = path.with_name(f"{path.stem}-{now.strftime(_STAMP)[:-3]}{path.suffix}.gz")
        with path.open("rb") as full, gzip.open(backup, "ab", compresslevel=1) as packed:
            shutil.copyfileobj(full, packed)
        path.unlink()
        self._is_pruned = False

    def _prune(self) -> None:
        """Only the newest backup is kept, and only while it is young enough."""
        self._is_pruned = True
        path, days = self._path, self._settings.rotate_max_age_days
        name = re.compile(
            rf"{re.escape(path.stem)}-(\d{{4}}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{{3}}){re.escape(path.suffix)}\.gz"
        )
        backups = sorted((match[1], file) for file in path.parent.iterdir() if (match := name.fullmatch(file.name)))
        for stamp, file in backups:
            age = self._clock.now().datetime() - datetime.strptime(stamp, _STAMP).replace(tzinfo=UTC)
            if file != backups[-1][1] or 0 < days <= age.days:
                file.unlink(missing_ok=True)
