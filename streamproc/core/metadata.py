"""Which metadata travels with a message, as headers."""

from dataclasses import field

from streamproc.core.fields import Settings
from streamproc.core.regex import Regex
from streamproc.core.values import Meta


class IncludeMetadata(Settings):
    include_prefixes: list[str] = field(default_factory=list)
    """Include the keys that begin with one of these."""

    include_patterns: list[Regex] = field(default_factory=list)
    """Include the keys in which one of these regular expressions matches."""

    @property
    def is_on(self) -> bool:
        return bool(self.include_prefixes or self.include_patterns)

    def keeps(self, key: str) -> bool:
        return key.startswith(tuple(self.include_prefixes)) or any(regex.is_in(key) for regex in self.include_patterns)

    def select(self, meta: Meta) -> Meta:
        return {key: value for key, value in meta.items() if self.keeps(key)} if self.is_on else {}


class ExcludeMetadata(Settings):
    exclude_prefixes: list[str] = field(default_factory=list)
    """Leave out the keys that begin with one of these."""

    def keeps(self, key: str) -> bool:
        return not key.startswith(tuple(self.exclude_prefixes))

    def select(self, meta: Meta) -> Meta:
        return {key: value for key, value in meta.items() if self.keeps(key)} if self.exclude_prefixes else meta
