import hashlib
import json
import re

from tests.support.running import ROOT

SOURCE = ROOT / "editor"
BUILT = ROOT / "streamproc/server/editor"


def test_built_files_are_those_of_the_source():
    """The digest is the one that editor/vite.config.ts writes."""
    paths = [path.relative_to(SOURCE).as_posix() for path in (SOURCE / "src").rglob("*")]
    sources = [path for path in paths if re.search(r"(?<!\.test)\.(tsx?|css|svg)$", path)]
    digest = hashlib.sha256()
    for path in sorted([*sources, "index.html", "package-lock.json", "vite.config.ts"]):
        digest.update(f"{path}\n{(SOURCE / path).read_text('utf-8')}".encode())
    assert (BUILT / "source.sha256").read_text().strip() == digest.hexdigest(), "run: make editor"


def test_every_bundled_package_has_its_licence_beside_it():
    notices = "".join(path.read_text("utf-8") for path in BUILT.glob("assets/licenses*.txt"))
    bundled = json.loads((SOURCE / "package.json").read_text())["dependencies"]
    assert [name for name in bundled if f"## {name}" not in notices] == []
