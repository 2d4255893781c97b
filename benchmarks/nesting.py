"""What it costs to wrap the mapping of the file benchmark in each control-flow processor."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.contenders import digest, job, require_equal, streamproc
from benchmarks.harness import Usage, in_turn, machine, measure
from benchmarks.orders import FROM_FILE, RESHAPE, TO_FILE, write_orders

MAPPING = {"mapping": RESHAPE}
NOOP: dict[str, Any] = {"noop": {}}

PIPELINES: dict[str, list[Any]] = {
    "The mapping alone": [MAPPING],
    "In `try`": [{"try": [MAPPING]}],
    "In `try`, then `catch`": [{"try": [MAPPING]}, {"catch": [NOOP]}],
    "In a `switch` case with no check": [{"switch": [{"processors": [MAPPING]}]}],
    "In both cases of a `switch` that checks a field": [
        {"switch": [{"check": "this.amount > 100", "processors": [MAPPING]}, {"processors": [MAPPING]}]}
    ],
    "Then a `branch` that reads and assigns a field": [
        MAPPING,
        {"branch": {"request_map": "root = this.id", "processors": [NOOP], "result_map": "root.id = this"}},
    ],
    "In `for_each`": [{"for_each": [MAPPING]}],
}


def compare(folder: Path) -> None:
    digests: dict[str, int] = {}

    def run(name: str) -> Usage:
        usage = measure(streamproc(folder, job(FROM_FILE, PIPELINES[name], TO_FILE)), folder)
        if name not in digests:
            digests[name] = digest(folder / "out.jsonl")
        (folder / "out.jsonl").unlink()
        return usage

    results = in_turn({name: partial(run, name) for name in PIPELINES}, rounds=3)
    require_equal(digests)
    alone = results["The mapping alone"]
    print("\n### Control flow\n\n| | CPU s | Relative CPU |\n|---|--:|--:|")
    for name, usage in results.items():
        print(f"| {name} | {usage.cpu:.2f} | {usage.cpu / alone.cpu:.2f} |")


if __name__ == "__main__":
    print(machine())
    with TemporaryDirectory() as name:
        write_orders(Path(name, "in.jsonl"))
        compare(Path(name))
