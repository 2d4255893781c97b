"""The syntax of CSV. Python's `csv` cannot be fed a stream as it arrives, and reads stray quotes unlike Bento."""

import re

_LAZY = "double the quote, or set lazy_quotes: true"


class BadRow(ValueError):
    """One row cannot be read; the next may be fine."""


class Records:
    """Turns lines into the fields of records. A record goes on for as long as a quote is open."""

    def __init__(self, delimiter: str, lazy_quotes: bool, trim_spaces: bool) -> None:
        self.delimiter = delimiter
        self._lazy = lazy_quotes
        self._padding = " \t\N{NO-BREAK SPACE}".replace(delimiter, "") if trim_spaces else ""
        padded = f"[{self._padding}]*+" if trim_spaces else ""
        stray = rf'|"(?!{padded}(?:{re.escape(delimiter)}|\Z))' if lazy_quotes else ""
        self._quoted_text = re.compile(rf'(?:[^"]++|""{stray})*+')
        self._fields: list[str] = []
        self._quoted: list[str] = []
        self.is_open = False

    def feed(self, line: str) -> list[str] | None:
        """The record that `line` completes, if any."""
        if not self.is_open:
            if '"' not in line:
                fields = line.split(self.delimiter)
                return [field.strip(self._padding) for field in fields] if self._padding else fields
            self._fields = []
        at = 0
        while at <= len(line):
            if self._padding and not self.is_open:
                at = self._past_padding(line, at)
            if not self.is_open and not line.startswith('"', at):
                at = self._read_bare(line, at)
            elif (at := self._read_quoted(line, at)) < 0:
                return None
        return self._fields

    def _past_padding(self, line: str, at: int) -> int:
        while at < len(line) and line[at] in self._padding:
            at += 1
        return at

    def _read_bare(self, line: str, at: int) -> int:
        end = line.find(self.delimiter, at)
        field = line[at:] if end < 0 else line[at:end]
        if '"' in field and not self._lazy:
            raise BadRow(f"field {len(self._fields) + 1} has a quote but does not start with one; quote it and {_LAZY}")
        self._fields.append(field.rstrip(self._padding))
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
        at = self._past_padding(line, at + 1)
        if line[at : at + 1] not in ("", self.delimiter):
            raise BadRow(f"field {len(self._fields) + 1} goes on after its closing quote; {_LAZY}")
        self._fields.append("\n".join(self._quoted))
        return at + 1
