"""`summarize` against plain Python, and its memory over five million messages in one interval."""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from benchmarks.harness import STREAMPROC, Command, in_turn, machine, measure, report
from benchmarks.orders import COUNT, write_orders

TOTALS = {"orders": "count()", "total": "sum(this.amount).round()", "largest": "max(this.amount)"}

TOTALS_BY_HAND = """
import orjson

groups = {}
with open("in.jsonl", "rb") as source, open("by_hand.jsonl", "wb") as target:
    for line in source:
        order = orjson.loads(line)
        key, amount = order["customer"]["address"]["country"], order["amount"]
        group = groups.get(key) or groups.setdefault(key, [0, 0, amount])
        group[0] += 1
        group[1] += amount
        group[2] = max(group[2], amount)
    for key, (orders, total, largest) in groups.items():
        row = {"key": key, "orders": orders, "total": round(total), "largest": largest}
        target.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
"""


def summarize(folder: Path, key: str, aggregate: dict[str, str], copies: int = 1) -> Command:
    config = {
        "input": {"sequence": {"inputs": [{"file": {"paths": ["in.jsonl"]}}] * copies}},
        "pipeline": {"processors": [{"summarize": {"group_by": {"key": key}, "aggregate": aggregate}}]},
        "output": {"file": {"path": "out.jsonl"}},
    }
    (folder / "config.yaml").write_bytes(orjson.dumps(config))
    (folder / "out.jsonl").unlink(missing_ok=True)
    return [*STREAMPROC, "-c", "config.yaml"]


def rows(path: Path) -> list[Any]:
    return list(map(orjson.loads, path.read_bytes().splitlines()))


def throughput(folder: Path) -> None:
    results = in_turn(
        {
            "streamproc": lambda: measure(summarize(folder, "this.customer.address.country", TOTALS), folder),
            "orjson loop": partial(measure, [sys.executable, "-c", TOTALS_BY_HAND], folder),
        },
        rounds=3,
    )
    if rows(folder / "out.jsonl") != rows(folder / "by_hand.jsonl"):
        raise SystemExit("the outputs differ")
    report("Count, sum and maximum by country", results)


def memory(folder: Path) -> None:
    copies = 13
    aggregate = TOTALS | {"median": "quantile(this.amount, 0.5)", "p99": "quantile(this.amount, 0.99)"}
    print(f"\n### {copies * COUNT:,} messages, with quantiles\n\n| Groups | CPU s | Peak MB |\n|--:|--:|--:|")
    for key in "this.customer.address.country", "this.customer.name":
        usage = measure(summarize(folder, key, aggregate, copies), folder)
        groups = rows(folder / "out.jsonl")
        if sum(group["orders"] for group in groups) != copies * COUNT:
            raise SystemExit("messages are missing")
        print(f"| {len(groups):,} | {usage.cpu:.1f} | {usage.peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    print(machine())
    with TemporaryDirectory() as name:
        write_orders(Path(name, "in.jsonl"))
        throughput(Path(name))
        memory(Path(name))
