"""Config files named as files, folders or globs."""

import glob
from collections.abc import Iterable
from pathlib import Path

from streamproc.core.errors import FatalError


def config_files(arguments: Iterable[str]) -> list[Path]:
    """A folder, or Bento's `folder/...`, stands for the YAML files at any depth in it that are not hidden."""
    files: list[Path] = []
    for argument in arguments:
        path = Path(argument.removesuffix("..."))
        if path.is_dir():
            matches = _matching(f"{glob.escape(str(path))}/**/*.*")
            found = [match for match in matches if match.suffix.lower() in (".yaml", ".yml")]
        elif path.exists() or glob.escape(argument) == argument:
            found = [path]
        else:
            found = _matching(argument)
        if not found:
            raise FatalError(f"no config file found in {argument}")
        files += found
    return list(dict.fromkeys(files))


def _matching(pattern: str) -> list[Path]:
    return sorted(filter(Path.is_file, map(Path, glob.glob(pattern, recursive=True))))  # noqa: PTH207
