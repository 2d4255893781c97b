"""What a schedule costs while it waits, and whether it drifts, on the real clock."""

import statistics
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.contenders import streamproc
from benchmarks.harness import Command, machine, usage_of

LATENESS = "root = timestamp_unix_nano()"


def scheduled(folder: Path, **fields: object) -> Command:
    child = {"generate": {"count": 1, "mapping": LATENESS}}
    return streamproc(folder, {"input": {"label": "job", "scheduled": {**fields, "input": child}}})


def cpu_after(folder: Path, seconds: float) -> float:
    with subprocess.Popen(scheduled(folder, every="24h"), cwd=folder, stdout=subprocess.DEVNULL) as process:
        time.sleep(seconds)
        process.terminate()
        return usage_of(process, 0).cpu


def drift(folder: Path) -> None:
    times = subprocess.check_output(scheduled(folder, every="100ms", max_runs=1000), cwd=folder).split()
    late = [(int(moment) - int(times[1])) / 1e6 - 100 * number for number, moment in enumerate(times[1:])]
    change = statistics.median(late[-100:]) - statistics.median(late[:100])
    print(f"every: 100ms, {len(times)} runs: the last hundred are {change:+.2f} ms later than the first hundred")


if __name__ == "__main__":
    print(machine())
    with TemporaryDirectory() as name:
        briefly, for_long = cpu_after(Path(name), 2), cpu_after(Path(name), 62)
        print(f"CPU seconds: {briefly:.2f} after 2 s of waiting, {for_long:.2f} after 62 s")
        drift(Path(name))
