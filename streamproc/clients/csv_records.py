"""The syntax of CSV. Python's `csv` cannot be fed a stream as it arrives, and reads stray quotes unlike Bento."""

import re

_LAZY = "double the quote, or set lazy_quotes: true"


class BadRow(ValueError):
    """One row cannot be read; the next may be fine."""


class Records:
    """Turns lines into the fields of records. A record goes on for as long as a quote is open."""

    def __init__(self, delimiter: str, lazy_quotes: bool) -> None:
        self.delimiter = delimiter
        self._lazy = lazy_quotes
        stray = rf'|"(?!{re.escape(delimiter)}|\Z)' if lazy_quotes else ""
        self._quoted_text = re.compile(rf'(?:[^"]++|""{stray})*+')
        self._fields: list[str] = []
        self._quoted: list[str] = []
        self.is_open = False

    def feed(self, line: str) -> list[str] | None:
        """The record that `line` completes, if any."""
        if not self.is_open:
            if '"' not in line:
                return line.split(self.delimiter)
            self._fields = []
        at = 0
        while at <= len(line):
            if not self.is_open and not line.startswith('"', at):
                at = self._read_bare(line, at)
            elif (at := self._read_quoted(line, at)) < 0:
                return None
        return self._fields

    def _read_bare(self, line: str, at: int) -> int:
        end = line.find(self.delimiter, at)
        field = line[at:] if end < 0 else line[at:end]
        if '"' in field and not self._lazy:
            raise BadRow(f"field {len(self._fields) + 1} has a quote but does not start with one; quote it and {_LAZY}")
        self._fields.append(field)
        return at + len(field) + 1

    def _read_quoted(self, line: str, at: int) -> int:
        """Where the next field starts, or -1 if this one goes on in the next line."""
        if not self.is_open:
            at, self._quoted = at + 1, []
        text = match[0] if (match := self._quoted_text.match(line, at)) else ""
        self._quoted.append(text.replace('""', '"'))
        at += len(text)
        self.is_open = at == len(line)
        if self.is_open:
            return -1
        if line[at + 1 : at + 2] not in ("", self.delimiter):
            raise BadRow(f"field {len(self._fields) + 1} goes on after its closing quote; {_LAZY}")
        self._fields.append("\n".join(self._quoted))
        return at + 2
