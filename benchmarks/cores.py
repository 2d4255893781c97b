"""The heavy mapping in one process and with `pipeline.threads`: `python -m benchmarks.cores [THREADS]`."""

import filecmp
import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.contenders import job
from benchmarks.harness import Usage, in_turn, machine, measure, report
from benchmarks.orders import COUNT, FROM_FILE, HEAVY, write_orders

# The main process's own CPU time is the part that no number of workers shortens.
_TIMED = """
import atexit, pathlib, time
from streamproc.cli import main

atexit.register(lambda: pathlib.Path("main-cpu").write_text(str(time.process_time())))
main(["--log.level", "error", "-c", "config.json"])
"""


def main(threads: int = 2) -> None:
    main_cpu: dict[int, list[float]] = {1: [], threads: []}

    def run(folder: Path, count: int) -> Usage:
        config = job(FROM_FILE, [{"mapping": HEAVY}], {"file": {"path": f"out-{count}"}})
        config["pipeline"]["threads"] = count
        (folder / "config.json").write_text(json.dumps(config))
        (folder / f"out-{count}").unlink(missing_ok=True)
        usage = measure([sys.executable, "-c", _TIMED], folder)
        main_cpu[count].append(float((folder / "main-cpu").read_text()))
        return usage

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_orders(folder / "in.jsonl")
        results = in_turn({f"threads: {count}": partial(run, folder, count) for count in main_cpu}, rounds=3)
        if not filecmp.cmp(folder / "out-1", folder / f"out-{threads}", shallow=False):
            raise SystemExit("the outputs differ")
    report(f"The heavy mapping on {COUNT:,} orders ({machine()})", results, f"threads: {threads}")
    one, several = results.values()
    serial = statistics.median(main_cpu[threads])
    bound = one.cpu / max(serial, several.cpu / threads)
    print(f"\nThe main process takes {serial:.2f} s of the CPU time, which bounds the gain at {one.cpu / serial:.1f}.")
    print(f"By CPU time, the gain on {threads} idle cores is at most {bound:.2f}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
