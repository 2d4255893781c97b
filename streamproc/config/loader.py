"""From a file or a text to a `Config`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from streamproc.config.blocks import block_of
from streamproc.config.diagnostics import Diagnostic, Report, Source, Span
from streamproc.config.document import parse_document
from streamproc.config.links import Links
from streamproc.config.model import Config
from streamproc.config.overrides import apply_override
from streamproc.config.shape import Invalid, Site
from streamproc.core.registry import Registry

MAX_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class Loaded:
    config: Config | None
    """None if any diagnostic is an error."""
    diagnostics: list[Diagnostic]


@dataclass(frozen=True)
class Loader:
    """Reads and checks configs. It opens no connection."""

    registry: Registry = field(default_factory=Registry)
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)
    overrides: Sequence[str] = ()
    """Each is `path=value`."""

    def load_file(self, path: Path) -> Loaded:
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            if not data.strip():
                problem, hint = "the config is empty", "to copy stdin to stdout, name no config"
            elif len(data) > MAX_BYTES:
                problem, hint = f"the config is larger than {MAX_BYTES // 2**20} MiB", ""
            else:
                return self.load_text(data.decode("utf-8-sig"), str(path), path.parent)
        except OSError as error:
            problem, hint = f"cannot read the config: {error.strerror}", ""
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            problem, hint = f"the config is not UTF-8 text (line {line})", "save it with the encoding UTF-8"
        return Loaded(None, [Diagnostic(Span(Source(str(path), "")), problem, hint)])

    def load_text(self, text: str, name: str = "<config>", folder: Path | None = None) -> Loaded:
        source, report = Source(name, text), Report()
        config = None
        if (root := parse_document(source, self.environment, report)) is not None:
            for override in self.overrides:
                root = apply_override(root, override, self.environment, report)
            site = Site(report, self.registry, Links(), folder, Span(source))
            with suppress(Invalid):
                config = block_of(Config).read(root, site)
            site.links.check(report)
        return Loaded(None if report.has_errors else config, report.diagnostics)
