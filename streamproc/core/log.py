"""A log whose lines carry fields."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from streamproc.core.values import Value

LEVELS = {
    "TRACE": 5,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERROR": logging.ERROR,
    "FATAL": logging.CRITICAL,
}


@dataclass(frozen=True)
class Log:
    logger: logging.Logger = field(default_factory=lambda: logging.getLogger("streamproc"))
    fields: Mapping[str, Value] = field(default_factory=dict)
    warning_level: int = logging.WARNING
    _said: set[str] = field(default_factory=set)

    def with_fields(self, **fields: Value) -> "Log":
        return Log(self.logger, {**self.fields, **fields}, self.warning_level, self._said)

    def write(self, level: int, text: str, fields: Mapping[str, Value]) -> None:
        self.logger.log(level, text, extra={"fields": {**self.fields, **fields}})

    def debug(self, text: str, /, **fields: Value) -> None:
        self.write(logging.DEBUG, text, fields)

    def info(self, text: str, /, **fields: Value) -> None:
        self.write(logging.INFO, text, fields)

    def warn(self, text: str, /, **fields: Value) -> None:
        self.write(self.warning_level, text, fields)

    def warn_once(self, text: str) -> None:
        """For what would otherwise be repeated each time a component is reopened."""
        if text not in self._said:
            self._said.add(text)
            self.warn(text)

    def error(self, text: str, /, **fields: Value) -> None:
        self.write(logging.ERROR, text, fields)
