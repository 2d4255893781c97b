"""docs/plugins.md, followed as a newcomer would."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.running import ROOT, streamproc

PAGE = (ROOT / "docs/plugins.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.S | re.M)


def save_the_files():
    for code in blocks("python"):
        Path(code.splitlines()[0].removeprefix("# ")).write_text(code)


def test_every_command_prints_what_the_page_says():
    save_the_files()
    script = "".join(blocks("sh"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == re.findall(r"^# (.*)", script, re.M) != []


def test_entry_points_work():
    save_the_files()
    points = tomllib.loads(*blocks("toml"))["project"]["entry-points"]["streamproc.plugins"]
    info = Path("mine-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("\n".join(["[streamproc.plugins]", *map(" = ".join, points.items())]))
    listed = streamproc("list", "inputs", "outputs", "processors", "methods", env={"PYTHONPATH": "."})
    assert "mine" not in listed.stderr
    assert sorted(re.findall(r"^  (shout|spool|initials) ", listed.stdout, re.M)) == [
        "initials",
        "shout",
        "spool",
        "spool",
    ]
