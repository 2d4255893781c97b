"""The answer to a query."""

import time
from collections.abc import Iterable

import msgspec

from streamproc.core import json
from streamproc.core.values import Value
from streamproc.server.previews import limits


class Table:
    """Takes rows until one is over the limit of rows or of bytes."""

    def __init__(self, limit: int) -> None:
        self.truncated = False
        self.warnings: list[str] = []
        self.columns: dict[str, None] = {}
        self._limit = min(limit, limits.ROWS)
        self._rows: list[msgspec.Raw] = []
        self._bytes = 0
        self._began = time.perf_counter()

    def add(self, rows: Iterable[dict[str, Value]]) -> None:
        for row in rows:
            if len(self._rows) == self._limit:
                self.truncated = True
                return
            self._bytes += len(encoded := json.encode(row))
            if self._bytes > limits.BYTES:
                self.truncated = True
                self.warnings.append(f"the rows beyond {limits.BYTES // 2**20} MiB are left out")
                return
            self._rows.append(msgspec.Raw(encoded))
            self.columns |= dict.fromkeys(row)

    def as_json(self) -> dict[str, Value]:
        return {
            "columns": list(self.columns),
            "rows": self._rows,
            "truncated": self.truncated,
            "took_ms": round((time.perf_counter() - self._began) * 1000),
            "warnings": self.warnings,
        }
