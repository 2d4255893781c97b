"""What metrics cost on the file benchmark, and what the port that serves them does."""

from functools import partial
from pathlib import Path

from benchmarks.contenders import Config, job, streamproc
from benchmarks.harness import Usage, in_turn, machine, measure, report
from benchmarks.orders import FROM_FILE, RESHAPE, TO_FILE, folder_of_orders

PORT = {"http": {"address": "127.0.0.1:0"}}
VARIANTS: dict[str, Config] = {
    "port and metrics": PORT,
    "port, no metrics": PORT | {"metrics": {"none": {}}},
    "neither": {},
}


def run(folder: Path, blocks: Config) -> Usage:
    usage = measure(streamproc(folder, job(FROM_FILE, [{"mapping": RESHAPE}], TO_FILE) | blocks), folder)
    (folder / "out.jsonl").unlink()
    return usage


if __name__ == "__main__":
    print(machine())
    with folder_of_orders() as orders:
        contenders = {title: partial(run, orders, blocks) for title, blocks in VARIANTS.items()}
        report("File, filter and reshape, file", in_turn(contenders, rounds=9), "port and metrics")
