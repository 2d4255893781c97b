"""The engine against plain Python: throughput, memory and start-up."""

import hashlib
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from benchmarks.harness import STREAMPROC, Command, Usage, in_turn, machine, measure, report, usage_of
from benchmarks.orders import RESHAPE, RESHAPE_BY_HAND, write_orders


def streamproc(folder: Path, name: str, input: Any, mapping: str, output: Any) -> Command:
    config = {"input": input, "pipeline": {"processors": [{"mapping": mapping}]}, "output": output}
    (folder / name).write_bytes(orjson.dumps(config))
    return [*STREAMPROC, "-c", name]


def throughput(folder: Path) -> None:
    digests = set()

    def run(command: Command) -> Usage:
        usage = measure(command, folder)
        digests.add(digest(folder / "out.jsonl"))
        (folder / "out.jsonl").unlink()
        return usage

    ours = streamproc(folder, "a.yaml", {"file": {"paths": ["in.jsonl"]}}, RESHAPE, {"file": {"path": "out.jsonl"}})
    by_hand = [sys.executable, "-c", RESHAPE_BY_HAND]
    results = in_turn({"streamproc": partial(run, ours), "orjson loop": partial(run, by_hand)})
    if len(digests) != 1:
        raise SystemExit("the outputs differ")
    report("File, filter and reshape, file", results)


def digest(path: Path) -> str:
    """Equal for files of equal documents, however their keys are ordered and their whole numbers spelt."""
    total = hashlib.sha256()
    with path.open("rb") as lines:
        for line in lines:
            total.update(orjson.dumps(orjson.loads(line), option=orjson.OPT_SORT_KEYS).replace(b".0,", b","))
    return total.hexdigest()


def memory(folder: Path) -> None:
    def run(copies: int, stall: float) -> Usage:
        input = {"sequence": {"inputs": [{"file": {"paths": ["in.jsonl"]}}] * copies}}
        command = streamproc(folder, "b.yaml", input, RESHAPE, {"stdout": {}})
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
            time.sleep(stall)
            while process.stdout and process.stdout.read(1 << 20):
                pass
            return usage_of(process, began)

    print("\n### Peak memory\n\n| Input | Peak MB |\n|---|--:|")
    for name, copies, stall in ("Once", 1, 0), ("Ten times", 10, 0), ("Ten times, output stalled for 10 s", 10, 10):
        print(f"| {name} | {run(copies, stall).peak_mb:.0f} |")


def start_up(folder: Path) -> None:
    input = {"generate": {"mapping": 'root.greeting = "hello"', "count": 1}}
    ours = streamproc(folder, "c.yaml", input, "root = this.greeting.uppercase()", {"stdout": {}})
    bare = [sys.executable, "-c", "import asyncio, yaml"]
    contenders = {"streamproc": partial(measure, ours, folder), "import asyncio, yaml": partial(measure, bare)}
    report("One message", in_turn(contenders, rounds=15))


if __name__ == "__main__":
    print(machine())
    with TemporaryDirectory() as name:
        write_orders(Path(name, "in.jsonl"))
        for benchmark in throughput, memory, start_up:
            benchmark(Path(name))
