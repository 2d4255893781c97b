"""The stream output against the file output, a lone request's wait, and a window's cost as a stream grows."""

import http.client
import statistics
import subprocess
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import orjson

from benchmarks.contenders import job, streamproc
from benchmarks.harness import Usage, free_port, in_turn, machine, measure, report, wait_for_port
from benchmarks.orders import FROM_FILE, RESHAPE, TO_FILE, write_orders
from streamproc.store.streams import open_reader
from streamproc.store.streams.events import Events, survey
from streamproc.store.streams.writing import Store, Target

ORDERS = 1_000_000
STREAM = {"stream": {"name": "orders"}}


def ingest(folder: Path, title: str, processors: Any, streams: dict[str, Any]) -> None:
    counts = set()

    def run(output: Any) -> Usage:
        usage = measure(streamproc(folder, job(FROM_FILE, processors, output)), folder)
        if output is TO_FILE:
            with (folder / "out.jsonl").open("rb") as lines:
                counts.add(sum(1 for _ in lines))
            (folder / "out.jsonl").unlink()
        else:
            with open_reader(folder / ".streamproc") as reader:
                counts.add(sum(stream.rows for stream in reader.streams()))
            rmtree(folder / ".streamproc")
        return usage

    results = in_turn({name: partial(run, output) for name, output in (streams | {"file": TO_FILE}).items()}, rounds=3)
    if len(counts) != 1:
        raise SystemExit("the outputs differ in their number of rows")
    report(title, results, "stream")


def lone_requests(folder: Path) -> None:
    print("\n### One HTTP request at a time\n\n| Output | Median ms | 99th percentile ms |\n|---|--:|--:|")
    for name, output in {"stream": STREAM, "file": TO_FILE}.items():
        port = free_port()
        input = {"http_server": {"address": f"127.0.0.1:{port}"}}
        with subprocess.Popen(streamproc(folder, job(input, [], output)), cwd=folder) as process:
            try:
                wait_for_port(process, port)
                with closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
                    waits = [request(client) for _ in range(300)]
            finally:
                process.terminate()
        print(f"| {name} | {statistics.median(waits):.1f} | {statistics.quantiles(waits, n=100)[-1]:.1f} |")


def request(client: http.client.HTTPConnection) -> float:
    began = time.perf_counter()
    client.request("POST", "/post", b'{"level":"info"}')
    with client.getresponse() as response:
        response.read()
        if response.status != 200:
            raise SystemExit(f"a request got status {response.status}")
    return (time.perf_counter() - began) * 1000


def windows(folder: Path) -> None:
    """A hundred events a second, in segments of 100,000."""
    print("\n### A five-minute window\n\n| Stored events | Median ms |\n|--:|--:|")
    documents = [orjson.dumps({"service": f"s{number % 7}", "ms": number % 900}) for number in range(100_000)]
    events = partial(Events, documents, fields=survey(documents)[0], size=sum(map(len, documents)))
    with closing(Store(folder / "windows")) as store:
        for millions, segments in ((1, range(10)), (10, range(10, 100))):
            for number in segments:
                store.append({Target("logs"): events(list(range(number * 10**9, (number + 1) * 10**9, 10_000)))})
            print(f"| {millions} million | {statistics.median(window(folder / 'windows') for _ in range(15)):.1f} |")


def window(data_dir: Path) -> float:
    began = time.perf_counter()
    with open_reader(data_dir) as reader:
        snapshot = reader.snapshot("logs", 5100 * 10**9, 5400 * 10**9)
        assert snapshot
        rows = duckdb.execute(f"SELECT count(*), sum(ms) FROM ({snapshot.sql()}) GROUP BY service").fetchall()
    if sum(count for count, _ in rows) != 30_000:
        raise SystemExit("the window has the wrong number of rows")
    return (time.perf_counter() - began) * 1000


def main() -> None:
    print(machine())
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_orders(folder / "in.jsonl", ORDERS)
        ingest(folder, "File, filter and reshape, output", [{"mapping": RESHAPE}], {"stream": STREAM})
        timed = {"stream": {"name": "orders", "timestamp": "this.time"}}
        ingest(folder, "File, output", [], {"stream": STREAM, "stream, with `timestamp`": timed})
        lone_requests(folder)
        windows(folder)


if __name__ == "__main__":
    main()
