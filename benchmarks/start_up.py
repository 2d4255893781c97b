"""A pipeline of one message, against an interpreter that only imports what any such program needs."""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.contenders import BENTO, bento, job, streamproc
from benchmarks.harness import in_turn, machine, measure, report

GREETING = {"generate": {"mapping": 'root.greeting = "hello"', "count": 1}}

if __name__ == "__main__":
    print(machine())
    with TemporaryDirectory() as temporary:
        config = job(GREETING, [{"mapping": "root = this.greeting.uppercase()"}], {"stdout": {}})
        commands = {
            "streamproc": streamproc(Path(temporary), config),
            "import asyncio, yaml": [sys.executable, "-c", "import asyncio, yaml"],
        }
        if BENTO:
            commands["Bento"] = bento(Path(temporary), config)
        report("One message", in_turn({name: partial(measure, command) for name, command in commands.items()}, 15))
