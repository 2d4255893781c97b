"""What metrics cost on the file benchmark, and what the port that serves them does."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from benchmarks.harness import STREAMPROC, Usage, in_turn, machine, measure, report
from benchmarks.orders import RESHAPE, write_orders

PORT = {"http": {"address": "127.0.0.1:0"}}


def run(folder: Path, blocks: dict[str, Any]) -> Usage:
    config = {
        "input": {"file": {"paths": ["in.jsonl"]}},
        "pipeline": {"processors": [{"mapping": RESHAPE}]},
        "output": {"file": {"path": "out.jsonl"}},
    }
    (folder / "config.yaml").write_bytes(orjson.dumps(config | blocks))
    usage = measure([*STREAMPROC, "-c", "config.yaml"], folder)
    (folder / "out.jsonl").unlink()
    return usage


if __name__ == "__main__":
    print(machine())
    with TemporaryDirectory() as name:
        write_orders(Path(name, "in.jsonl"))
        variants: dict[str, dict[str, Any]] = {
            "port and metrics": PORT,
            "port, no metrics": PORT | {"metrics": {"none": {}}},
            "neither": {},
        }
        contenders = {title: partial(run, Path(name), blocks) for title, blocks in variants.items()}
        report("File, filter and reshape, file", in_turn(contenders, rounds=9), "port and metrics")
